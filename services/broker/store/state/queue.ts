import { deadLetterTopic, groupOfDeadLetterTopic } from '../../../protocol/names';
import { OffsetBits } from './offset-bits';

// Whatever waits is in a queue of its own, beside its topic's, so that one mechanism stores, finds and copies it all.

/** Scheduled messages and retries that are not yet due. */
export const TIMERS = -2;
/** Messages that wait for their transaction. */
export const PREPARED = -3;
/** The ids of messages that were cancelled or rolled back. */
export const WITHDRAWN = -4;

const RETRY_PREFIX = '%RETRY%';

/** Each subscription has a hidden topic for its retries. */
export const retryTopicId = (groupId: string, topicId: string): string => `${RETRY_PREFIX}${groupId}/${topicId}`;

export function subscriptionOfRetryTopic(id: string): { groupId: string; topicId: string } | undefined {
  if (!id.startsWith(RETRY_PREFIX)) return undefined;
  const slash = id.indexOf('/');
  return { groupId: id.slice(RETRY_PREFIX.length, slash), topicId: id.slice(slash + 1) };
}

export const deadLetterTopicId = deadLetterTopic;
export const isDeadLetterTopicId = (id: string): boolean => groupOfDeadLetterTopic(id) !== undefined;

/** One queue. Outside the store it is read-only. */
export class Queue {
  /** By which indexes know it. 0 until it first gets an entry; never used again. */
  number = 0;
  /** The offset that the next entry will get. */
  next = 0;
  /** Readers see the entries below this, which are synced. */
  maxOffset = 0;
  /** Its topic or group was deleted. */
  deleted = false;
  /** In a queue of timers, prepared messages or dead letters: the entries that are still unresolved. */
  readonly pending: OffsetBits | undefined;
  /** For each recent run of the broker that wrote to it: the run's number, and the first offset that it gave out. */
  runStarts: [run: number, offset: number][] = [];
  #oldest: number | undefined;

  constructor(
    readonly topicId: string,
    readonly queueId: number,
    private readonly findOldest: (queue: Queue) => number,
  ) {
    const waits = queueId === TIMERS || queueId === PREPARED || isDeadLetterTopicId(topicId);
    this.pending = waits ? new OffsetBits() : undefined;
  }

  /** The offset of its oldest message, or `maxOffset` if it has none. */
  get minOffset(): number {
    const oldest = this.pending?.next(0) ?? (this.#oldest ??= Math.min(this.next, this.findOldest(this)));
    return Math.min(oldest, this.maxOffset);
  }

  /** Some of its entries have been deleted. */
  forgetOldest(): void {
    this.#oldest = undefined;
  }
}
