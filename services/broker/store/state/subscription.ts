import { RETRY_QUEUE_ID } from '../../../protocol/names';
import { Cursor } from './cursor';
import type { Queue } from './queue';

/** Where a group starts in a topic since its last reset. */
export interface Start {
  readonly groupId: string;
  readonly topicId: string;
  readonly generation: number;
  /** By queue id. A queue that has none starts at 0. */
  readonly offsets: readonly number[];
  readonly retryOffset: number;
  /** The retries from before this start are still to be delivered. */
  readonly keepsRetries?: boolean;
  readonly atMs: number;
}

/** One group's cursors in one topic. A cursor is made when it is first asked for. */
export class SubscriptionState {
  /** By queue id, then by instance. */
  readonly #cursors = new Map<number, Map<string, Cursor>>();

  constructor(
    readonly start: Start,
    private readonly queueOf: (queueId: number) => Queue,
  ) {}

  startOffset(queueId: number): number {
    return queueId === RETRY_QUEUE_ID ? this.start.retryOffset : (this.start.offsets[queueId] ?? 0);
  }

  cursor(queueId: number, instance: string, startOffset = this.startOffset(queueId)): Cursor {
    let instances = this.#cursors.get(queueId);
    if (!instances) this.#cursors.set(queueId, (instances = new Map<string, Cursor>()));
    let cursor = instances.get(instance);
    if (!cursor) {
      const { groupId, topicId, generation } = this.start;
      cursor = new Cursor([groupId, topicId, queueId, instance], generation, this.queueOf(queueId));
      cursor.acked.add(0, startOffset);
      instances.set(instance, cursor);
    }
    return cursor;
  }

  cursorsIn(queueId: number): Cursor[] {
    return [...(this.#cursors.get(queueId)?.values() ?? [])];
  }

  cursors(): Cursor[] {
    return [...this.#cursors.values()].flatMap((instances) => [...instances.values()]);
  }

  retire(cursor: Cursor): void {
    cursor.retired = true;
    cursor.lease = undefined;
    this.#cursors.get(cursor.queueId)?.delete(cursor.instance);
  }
}
