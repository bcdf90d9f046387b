import { HoldMQError } from '../../protocol/errors';
import { checkName } from '../../protocol/names';
import { formatAddress, parseAddress } from '../../runtime/address';

/** `host:port` by broker name: an object, or text such as `a=127.0.0.1:10911,b=127.0.0.1:10912`. */
export type BrokerAddresses = string | Readonly<Record<string, string>>;

function entriesOf(given: unknown): unknown[][] {
  if (typeof given === 'string') {
    const pairs = given.split(/[,;]/).filter((pair) => pair.trim() !== '');
    return pairs.map((pair) => pair.split('=').map((part) => part.trim()));
  }
  const plain = Object.prototype.toString.call(given) === '[object Object]';
  return plain ? Object.entries(given as object) : [[given]];
}

export function parseBrokerAddresses(given: BrokerAddresses | undefined): ReadonlyMap<string, string> {
  return new Map(
    entriesOf(given ?? '').map(([name, address, ...rest]) => {
      if (typeof address !== 'string' || rest.length > 0) {
        const remedy = 'Give NAME=HOST:PORT for each broker, as in broker-0=127.0.0.1:10911.';
        throw new HoldMQError('INVALID_CONFIG', 'The broker addresses are not pairs of a name and an address.', remedy);
      }
      return [checkName('broker', name), formatAddress(parseAddress(address))];
    }),
  );
}
