import type { Cluster } from '../client/cluster/cluster';
import { ConsumerEngine } from '../client/consumer/consumer-engine';
import type { ConsumerOptions } from '../client/consumer/consumer-settings';
import type { HoldMQError } from '../protocol/errors';
import type { Filter } from '../protocol/generated/wire';

/** A stream with credit, or a call that waits for messages. */
export interface Taker {
  readonly hungry: boolean;
  /** Takes what it has room for. Returns whether there was anything. */
  serve(): boolean;
}

export interface FeedUser {
  /** Whether it wants the group's queues for this sidecar. */
  readonly taking: boolean;
  onWaiting(reason: HoldMQError | undefined): void;
}

/** One member of a group, shared in turn by all the applications that read one topic the same way. */
export class Feed {
  readonly engine: ConsumerEngine;
  /** Rejects for what waiting cannot mend, such as a missing topic. */
  readonly started: Promise<void>;
  readonly users = new Set<FeedUser>();
  readonly #line = new Set<Taker>();
  #serveScheduled = false;

  constructor(
    cluster: Cluster,
    options: ConsumerOptions,
    readonly topic: string,
    filter: Filter,
  ) {
    this.engine = new ConsumerEngine(cluster, options, {
      onReady: () => this.#serve(),
      onWaiting: (reason) => this.users.forEach((user) => user.onWaiting(reason)),
    });
    this.engine.subscribe(topic, filter);
    this.started = this.engine.start();
  }

  /** Puts the taker in line. It stays there for as long as it is hungry. */
  line(taker: Taker): void {
    this.#line.add(taker);
    if (this.#serveScheduled) return;
    this.#serveScheduled = true;
    queueMicrotask(() => {
      this.#serveScheduled = false;
      this.#serve();
    });
  }

  leaveLine(taker: Taker): void {
    this.#line.delete(taker);
  }

  /** Call it when a user comes, goes or changes its mind. */
  updateTaking(): void {
    let taking = false;
    for (const user of this.users) if ((taking = user.taking)) break;
    this.engine.setTaking(taking);
  }

  #serve(): void {
    for (const taker of this.#line) {
      if (taker.hungry && !taker.serve()) return;
      this.#line.delete(taker);
      if (taker.hungry) this.#line.add(taker);
    }
  }
}
