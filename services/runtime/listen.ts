import { once } from 'node:events';
import type { AddressInfo, Server } from 'node:net';
import { HoldMQError, messageOf } from '../protocol/errors';
import { formatAddress, type Address } from './address';

/** Starts a server, and gives its address with the real port. */
export async function listen(server: Server, address: Address): Promise<string> {
  try {
    await once(server.listen(address), 'listening');
  } catch (cause) {
    const problem = `Cannot listen on ${formatAddress(address)}: ${messageOf(cause)}.`;
    throw new HoldMQError('INVALID_CONFIG', problem, 'Stop what is using that port, or choose another.', { cause });
  }
  return formatAddress({ host: address.host, port: (server.address() as AddressInfo).port });
}
