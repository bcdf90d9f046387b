import type { HoldMQError } from '../../protocol/errors';
import type { Cluster } from '../cluster/cluster';
import { BrokerLink } from './broker-link';

/** A consumer's links, one to each broker on which it wants a queue. */
export class BrokerLinks {
  readonly #byName = new Map<string, BrokerLink>();

  constructor(
    private readonly cluster: Cluster,
    private readonly pullTimeoutMs: number,
    private readonly warn: (error: HoldMQError) => void,
  ) {}

  /** Why some broker cannot be reached. */
  get trouble(): HoldMQError | undefined {
    return [...this.#byName.values()].find((link) => link.trouble)?.trouble;
  }

  /** The same, if none of those that are needed can. */
  get outage(): HoldMQError | undefined {
    const needed = [...this.#byName.values()].filter(({ tenants }) => tenants.size > 0);
    return needed.every(({ trouble, stream }) => trouble && !stream.goingAway) ? needed[0]?.trouble : undefined;
  }

  to(broker: string): BrokerLink {
    const link = this.#byName.get(broker) ?? new BrokerLink(this.cluster, broker, this.pullTimeoutMs, this.warn);
    this.#byName.set(broker, link);
    return link;
  }

  /** Warns of the brokers that are away, and lets go of those that no route has any more. */
  review(routed: ReadonlySet<string>): void {
    for (const [name, link] of this.#byName) {
      if (routed.has(name) && link.trouble && !link.stream.goingAway) this.warn(link.trouble);
      if (!routed.has(name) && link.tenants.size === 0 && this.#byName.delete(name)) link.close();
    }
  }

  close(): void {
    for (const link of this.#byName.values()) link.close();
  }
}
