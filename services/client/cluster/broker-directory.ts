import { HoldMQError, quote } from '../../protocol/errors';
import type { BrokerRoute } from '../../protocol/generated/wire';
import type { Environment } from '../../runtime/environment';
import { Channel, type Peer } from '../../runtime/rpc/channel';

interface Entry {
  readonly address: string;
  readonly runId: string;
  readonly channel: Channel;
}

const UNREACHABLE_REMEDY =
  'If the broker runs, but not at that address as seen from here, change its --advertise, or give this client ' +
  'another address for it with brokerAddresses (--broker-addresses), or connect through a sidecar.';

const brokerIsDown = (name: string): HoldMQError =>
  new HoldMQError('NO_BROKER', `Broker ${quote(name)} is down.`, 'Start it. See: holdmq cluster status');

/** Where each broker is, and one channel to it. */
export class BrokerDirectory {
  readonly #entries = new Map<string, Entry>();
  readonly #listeners = new Set<{ readonly name: string; readonly onRenewed: () => void }>();

  constructor(
    private readonly dialling: Pick<Peer, 'security' | 'connectTimeoutMs'>,
    /** Addresses to dial instead of those that the brokers advertise. */
    private readonly overrides: ReadonlyMap<string, string>,
    private readonly environment: Environment,
  ) {}

  /** Throws `NO_BROKER` until the broker's address is known. Do not keep it: it is replaced when the broker restarts. */
  channel(name: string): Channel {
    const entry = this.#entries.get(name);
    if (!entry) throw brokerIsDown(name);
    return entry.channel;
  }

  /** The error for a broker that has given no answer at all. */
  silenceOf(name: string): HoldMQError {
    const address = this.#entries.get(name)?.address;
    if (address === undefined) return brokerIsDown(name);
    return new HoldMQError(
      'TIMEOUT',
      `No answer in time from broker ${quote(name)} at ${address}.`,
      UNREACHABLE_REMEDY,
    );
  }

  /** Calls back when the broker has a new channel, which is the moment to dial again. Returns how to stop. */
  onRenewed(name: string, onRenewed: () => void): () => void {
    const listener = { name, onRenewed };
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  /** Takes in what namesrv says. Route watches do this by themselves. */
  learn(brokers: readonly BrokerRoute[]): void {
    for (const { name, address: advertised, runId, up } of brokers) {
      const address = this.overrides.get(name) ?? advertised;
      const known = this.#entries.get(name);
      if (address === '' || (known && (!up || (known.address === address && known.runId === runId)))) continue;
      known?.channel.close();
      const peer = {
        ...this.dialling,
        name: `broker ${quote(name)}`,
        addresses: [address],
        remedy: UNREACHABLE_REMEDY,
      };
      this.#entries.set(name, { address, runId, channel: new Channel(peer, this.environment) });
      for (const listener of [...this.#listeners]) {
        if (listener.name === name && this.#listeners.has(listener)) listener.onRenewed();
      }
    }
  }

  close(): void {
    this.#listeners.clear();
    for (const { channel } of this.#entries.values()) channel.close();
  }
}
