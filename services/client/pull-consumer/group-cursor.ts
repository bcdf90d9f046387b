import { asHoldMQError, type HoldMQError } from '../../protocol/errors';
import { BROKER_SERVICE } from '../../protocol/services';
import { backoffMs } from '../../runtime/backoff';
import { nextTurn, sleep } from '../../runtime/clock';
import type { Cluster } from '../cluster/cluster';
import { mayPass } from '../cluster/route';
import type { QueueReader } from './queue-reader';

interface Cursor {
  readonly token: string;
  /** All before this offset is acknowledged. */
  floor: number;
}

/** A group's cursors on one topic and broker: where its readers start, and what `commit` moves. */
export class GroupCursors {
  readonly #cursors = new Map<QueueReader, Cursor>();
  /** The readers whose cursors the broker has yet to give. */
  readonly #waiting = new Set<QueueReader>();
  #isAsking = false;

  constructor(
    private readonly cluster: Cluster,
    private readonly names: { readonly group: string; readonly topic: string; readonly broker: string },
    private readonly report: (error: HoldMQError) => void,
  ) {}

  /** The readers that are added together share one question to the broker. */
  add(reader: QueueReader): void {
    this.#waiting.add(reader);
    if (!this.#isAsking) void this.#askUntilAnswered();
  }

  remove(reader: QueueReader): void {
    this.#cursors.delete(reader);
    this.#waiting.delete(reader);
  }

  /** Acknowledges all that lies before each reader's position. */
  async commit(): Promise<void> {
    await Promise.all(Array.from(this.#cursors, ([reader, cursor]) => this.#commit(cursor, reader.position ?? 0)));
  }

  async #commit(cursor: Cursor, position: number): Promise<void> {
    if (position <= cursor.floor) return;
    const ack = { cursorToken: cursor.token, ranges: [cursor.floor, position] };
    await this.cluster.callBroker(this.names.topic, this.names.broker, BROKER_SERVICE.Settle, { ack });
    cursor.floor = Math.max(cursor.floor, position);
  }

  async #askUntilAnswered(): Promise<void> {
    const { clock, random } = this.cluster.environment;
    this.#isAsking = true;
    await nextTurn(clock);
    for (let failures = 1; this.#waiting.size > 0; failures++) {
      try {
        await this.#startReaders([...this.#waiting]);
      } catch (thrown) {
        const error = asHoldMQError(thrown);
        if (this.#waiting.size > 0 && !mayPass(error) && error.code !== 'GROUP_NOT_FOUND') this.report(error);
      }
      if (this.#waiting.size > 0) await sleep(clock, backoffMs(random, failures));
    }
    this.#isAsking = false;
  }

  /** A reader goes on waiting if the broker has not heard of its queue yet. */
  async #startReaders(readers: readonly QueueReader[]): Promise<void> {
    const { group, topic, broker } = this.names;
    const { cursors } = await this.cluster.callBroker(topic, broker, BROKER_SERVICE.GetCursors, { group, topic });
    for (const reader of readers) {
      const cursor = cursors[reader.queue.queueId];
      if (!cursor || !this.#waiting.delete(reader)) continue;
      this.#cursors.set(reader, { ...cursor });
      if (!reader.started) reader.seek({ offset: cursor.floor });
    }
  }
}
