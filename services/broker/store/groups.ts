import { HoldMQError } from '../../protocol/errors';
import type { Failure } from '../../protocol/generated/wire';
import { LIMITS } from '../../protocol/limits';
import { RETRY_QUEUE_ID } from '../../protocol/names';
import type { Change } from './change';
import type { Core } from './core';
import { entryOf, type Loaded } from './entries';
import { measureLag, type Lag } from './lag';
import { lookUpId } from './lookup';
import { previewReset, type ResetPreview, type ResetToPreview } from './reset-preview';
import type { Cursor, CursorRef, InPlaceFailure, Lease } from './state/cursor';
import { deadLetterTopicId, retryTopicId, TIMERS, type Queue } from './state/queue';

const MAX_RANGES = 100_000;

/** What became of a message after a group acknowledged it by failing it. */
export interface Fate {
  readonly state: 'retrying' | 'dead';
  readonly failure: Failure;
  /** Its offset in the retry queue, once it is due. */
  readonly retryOffset?: number;
}

function checkCurrent(cursor: Cursor): void {
  if (!cursor.retired) return;
  const problem = "The group's position was reset or removed since this message was delivered.";
  throw new HoldMQError('CURSOR_RESET', problem, 'Drop the message; it is delivered again if it is still wanted.');
}

function checkStored({ queue }: Cursor, offset: number): void {
  if (offset < queue.maxOffset) return;
  throw new HoldMQError('MESSAGE_NOT_FOUND', `The queue has no offset ${offset}.`, 'See: holdmq group progress');
}

/** An acknowledgement that extends a range is always taken, so a cursor at the limit can still advance. */
function checkRanges(cursor: Cursor, ranges: readonly number[]): void {
  if (cursor.rangeCount + ranges.length / 2 <= MAX_RANGES) return;
  const standsAlone = (from: number, at: number): boolean =>
    at % 2 === 0 && from > 0 && !cursor.isAcked(from - 1) && !cursor.isAcked(ranges[at + 1]!);
  const added = ranges.filter(standsAlone).length;
  if (added === 0 || cursor.rangeCount + added <= MAX_RANGES) return;
  const problem = `The queue's acknowledgements would have more than ${MAX_RANGES} gaps between them.`;
  throw new HoldMQError('BUSY', problem, 'Settle the older messages first.');
}

const shortened = (error: string): string => error.slice(0, LIMITS.errorCharacters);

/** The consumer groups' durable state: cursors, leases and failed attempts. */
export class Groups {
  constructor(private readonly core: Core) {}

  /**
   * The same object until it is retired. Undefined if the group does not subscribe to the topic. A broadcast
   * instance that has no cursor on the queue gets one only if `startOffset` is given.
   */
  cursor({ groupId, topicId, queueId, instance }: CursorRef, startOffset?: number): Cursor | undefined {
    const { state } = this.core;
    const subscription = state.subscription(groupId, topicId);
    if (instance === '') return subscription?.cursor(queueId, instance);
    if (startOffset === undefined) return subscription?.cursorsIn(queueId).find((each) => each.instance === instance);
    const queue = state.queue(queueId === RETRY_QUEUE_ID ? retryTopicId(groupId, topicId) : topicId, queueId);
    return subscription?.cursor(queueId, instance, Math.min(startOffset, queue.maxOffset));
  }

  /** One for each queue and retry queue of each subscription; in a broadcast group, those of its known instances. */
  cursorsOf(groupId: string): Cursor[] {
    const { state } = this.core;
    const group = state.specs.groupById(groupId);
    return (group?.subscriptions ?? []).flatMap(({ topicId }) => {
      const subscription = state.subscription(groupId, topicId);
      const topic = state.specs.topicById(topicId);
      if (!subscription || !topic) return [];
      if (group?.broadcast) return subscription.cursors().filter(({ instance }) => instance !== '');
      return [...Array(topic.queues).keys(), RETRY_QUEUE_ID].map((queueId) => subscription.cursor(queueId, ''));
    });
  }

  leased(): Cursor[] {
    const cursors = this.core.state.allSubscriptions().flatMap((subscription) => subscription.cursors());
    return cursors.filter((cursor) => cursor.lease);
  }

  /** Records a new owner. Unacknowledged messages that retention has deleted are `missed`, and the floor passes them. */
  grant(cursor: Cursor, { holder, token, durable }: Omit<Lease, 'epoch'>): { epoch: number; missed: number } {
    checkCurrent(cursor);
    const { minOffset, pending } = cursor.queue;
    const missed = pending ? 0 : cursor.unackedBetween(0, minOffset);
    const lease = { holder, token, durable, epoch: this.core.state.lastEpoch + 1 };
    this.core.journal.note({ op: 'lease', cursor: cursor.key, lease, floor: Math.max(cursor.floor, minOffset) });
    return { epoch: lease.epoch, missed };
  }

  /** Ends the lease. A broadcast instance's cursor goes with it, unless it is durable. */
  release(cursor: Cursor): void {
    if (cursor.retired || (!cursor.lease && cursor.durable)) return;
    this.core.journal.note({ op: 'release', cursor: cursor.key, atMs: this.core.clock.nowMs() });
  }

  /** `ranges` are pairs of offsets: the first of a range, and the one after its last. */
  ack(cursor: Cursor, ranges: readonly number[], unhurried = false): void {
    checkCurrent(cursor);
    const fresh: number[] = [];
    for (let at = 0; at + 1 < ranges.length; at += 2) {
      const [from, to] = [ranges[at]!, Math.min(ranges[at + 1]!, cursor.queue.maxOffset)];
      if (cursor.unackedBetween(from, to) > 0) fresh.push(from, to);
    }
    checkRanges(cursor, fresh);
    if (fresh.length === 0) return;
    const { journal } = this.core;
    journal.write(journal.change().add({ op: 'ack', cursor: cursor.key, ranges: fresh }), 'bookkeeping', unhurried);
  }

  /** Remembers a failed attempt at a message that stays in its queue. */
  failInPlace(cursor: Cursor, offset: number, { attempts, dueAtMs, lastError }: InPlaceFailure): void {
    checkCurrent(cursor);
    checkStored(cursor, offset);
    const failure = { attempts, dueAtMs, lastError: shortened(lastError) };
    if (!cursor.isAcked(offset)) this.core.journal.note({ op: 'fail', cursor: cursor.key, offset, failure });
  }

  /** Acknowledges a message and schedules it for the retry queue, in one record. False if it was acknowledged before. */
  retry(cursor: Cursor, offset: number, { attempts, dueAtMs, lastError }: InPlaceFailure): Promise<boolean> {
    const delayMs = dueAtMs - this.core.clock.nowMs();
    return this.#moveOut(cursor, offset, (change, loaded) => {
      const failure = this.#failure(cursor, loaded, attempts, lastError);
      const timers = this.core.state.queue(retryTopicId(cursor.groupId, cursor.topicId), TIMERS);
      const nowMs = this.core.retryClock.nowMs();
      change.append(timers, [entryOf(loaded, { queueId: RETRY_QUEUE_ID, failure })], [nowMs + delayMs], nowMs);
    });
  }

  /** Like `retry`, to the group's dead letters. Without `attempts`, it keeps the count that the store has. */
  deadLetter(
    cursor: Cursor,
    offset: number,
    last: { attempts?: number | undefined; lastError: string },
  ): Promise<boolean> {
    return this.#moveOut(cursor, offset, (change, loaded) => {
      const failure = this.#failure(cursor, loaded, last.attempts, last.lastError);
      const deadLetters = this.core.state.queue(deadLetterTopicId(cursor.groupId), 0);
      change.append(deadLetters, [entryOf(loaded, { topicId: cursor.topicId, failure })]);
      const origin = [cursor.groupId, cursor.topicId, failure.queueId, cursor.instance] as const;
      change.add({ op: 'unhandled', cursor: origin, offset: failure.offset, reason: 'dead-lettered' });
    });
  }

  /** Counts from the indexes alone. With `tags`, only messages that have one of them count. */
  lag(cursor: Cursor, tags?: readonly string[]): Promise<Lag> {
    return this.core.segments.reading(() => measureLag(this.core, cursor, tags));
  }

  previewReset(groupId: string, topicId: string, reset: ResetToPreview): Promise<ResetPreview> {
    const cursors = this.cursorsOf(groupId).filter((cursor) => cursor.topicId === topicId);
    return previewReset(this.core, cursors, reset);
  }

  /**
   * Undefined if the message is neither among the group's retries nor among its dead letters. `place` tells it from
   * other messages with its id.
   */
  async fate(
    groupId: string,
    topicId: string,
    messageId: string,
    place?: { readonly queueId: number; readonly offset: number },
  ): Promise<Fate | undefined> {
    const isFromPlace = ({ envelope }: Loaded): boolean =>
      !place || (envelope?.failure?.queueId === place.queueId && envelope.failure.offset === place.offset);
    const retries = this.cursor({ groupId, topicId, queueId: RETRY_QUEUE_ID, instance: '' });
    const isOpen = (queue: Queue, offset: number): boolean =>
      queue.pending ? queue.pending.has(offset) : retries?.isAcked(offset) === false;
    const retry = await lookUpId(this.core, retryTopicId(groupId, topicId), messageId, isOpen, isFromPlace);
    if (retry?.envelope?.failure) {
      const due = retry.queue.queueId === RETRY_QUEUE_ID ? { retryOffset: retry.row.offset } : {};
      return { state: 'retrying', failure: retry.envelope.failure, ...due };
    }
    const isFromTopic = (entry: Loaded): boolean => entry.envelope?.topicId === topicId && isFromPlace(entry);
    const dead = await lookUpId(this.core, deadLetterTopicId(groupId), messageId, isOpen, isFromTopic);
    return dead?.envelope?.failure ? { state: 'dead', failure: dead.envelope.failure } : undefined;
  }

  /** A message that is damaged or gone is only acknowledged. */
  async #moveOut(cursor: Cursor, offset: number, store: (change: Change, loaded: Loaded) => void): Promise<boolean> {
    const { segments, entries, journal } = this.core;
    checkCurrent(cursor);
    checkStored(cursor, offset);
    const loaded = await segments.reading(() => entries.at(cursor.queue, offset));
    checkCurrent(cursor);
    if (cursor.isAcked(offset)) return false;
    const change = journal.change().add({ op: 'ack', cursor: cursor.key, ranges: [offset, offset + 1] });
    if (loaded) store(change, loaded);
    journal.write(change, 'move');
    return true;
  }

  #failure(cursor: Cursor, { row, envelope }: Loaded, attempts: number | undefined, lastError: string): Failure {
    const earlier = cursor.queueId === RETRY_QUEUE_ID ? envelope?.failure : undefined;
    const topic = this.core.state.specs.topicById(cursor.topicId)?.name ?? '';
    return {
      ...(earlier ?? { topic, queueId: cursor.queueId, offset: row.offset }),
      attempts: attempts ?? cursor.failures.get(row.offset)?.attempts ?? earlier?.attempts ?? 0,
      lastError: shortened(lastError),
      failedAtMs: this.core.clock.nowMs(),
    };
  }
}
