import { MIB } from '../../protocol/limits';
import { RETRY_QUEUE_ID } from '../../protocol/names';
import type { Core } from './core';
import { entryOf, rowsWithin, type Loaded } from './entries';
import { lookUp } from './lookup';
import { deadLetterTopicId, retryTopicId, type Queue } from './state/queue';

const STEP_ROWS = 256;
const STEP_BYTES = 4 * MIB;
/** One call ends after resolving about this many. */
const MAX_RESOLVED = 4096;

export interface Resolution {
  /** Deliver them again, from attempt 1, or else discard them. */
  readonly redrive: boolean;
  /** Empty means all. */
  readonly messageIds: readonly string[];
  /** Only those below this offset. 0 means the queue's end. */
  readonly beforeOffset: number;
}

export interface Resolved {
  readonly resolved: number;
  readonly more: boolean;
  readonly beforeOffset: number;
}

export class DeadLetters {
  constructor(private readonly core: Core) {}

  count(groupId: string): number {
    return this.core.state.topics.get(deadLetterTopicId(groupId))?.get(0)?.pending?.size ?? 0;
  }

  /** One bounded step. A dead letter from a topic that the group no longer reads cannot be redriven, and stays. */
  async resolve(groupId: string, { redrive, messageIds, beforeOffset: bound }: Resolution): Promise<Resolved> {
    const queue = this.core.state.queue(deadLetterTopicId(groupId), 0);
    const beforeOffset = Math.min(bound || Infinity, queue.maxOffset);
    const wants = (_: Queue, offset: number): boolean => offset < beforeOffset && queue.pending!.has(offset);
    let resolved = 0;
    for (const messageId of new Set(messageIds)) {
      const hits = await lookUp(this.core, { topicId: queue.topicId, search: { messageId }, limit: STEP_ROWS, wants });
      resolved += this.#settle(groupId, queue, redrive ? hits : [], redrive ? [] : hits.map(({ row }) => row.offset));
    }
    let from = messageIds.length > 0 ? Infinity : queue.pending!.next(0);
    while (from < beforeOffset && resolved < MAX_RESOLVED) {
      const { toRedrive, toDiscard, next } = await this.#step(queue, from, beforeOffset, redrive);
      resolved += this.#settle(groupId, queue, toRedrive, toDiscard);
      from = queue.pending!.next(next);
    }
    return { resolved, more: from < beforeOffset, beforeOffset };
  }

  /** Those that are damaged or gone can only be discarded. */
  #step(
    queue: Queue,
    from: number,
    before: number,
    redrive: boolean,
  ): Promise<{ toRedrive: Loaded[]; toDiscard: number[]; next: number }> {
    const { segments, entries } = this.core;
    return segments.reading(async () => {
      const found = redrive ? await entries.rows(queue, from, STEP_ROWS) : [];
      const rows = rowsWithin(
        found.filter(({ offset }) => offset < Math.min(before, from + STEP_ROWS)),
        STEP_BYTES,
      );
      const next = rows.length > 0 ? rows.at(-1)!.offset + 1 : Math.min(before, from + STEP_ROWS);
      const loaded = await entries.load(rows.filter(({ offset }) => queue.pending!.has(offset)));
      const toRedrive = loaded.filter((entry) => entry !== undefined);
      const readable = new Set(toRedrive.map(({ row }) => row.offset));
      const offsets = Array.from({ length: next - from }, (_, index) => from + index);
      return { toRedrive, toDiscard: offsets.filter((offset) => !readable.has(offset)), next };
    });
  }

  #settle(groupId: string, queue: Queue, toRedrive: readonly Loaded[], toDiscard: readonly number[]): number {
    const { state, journal } = this.core;
    const change = journal.change();
    const settled = toDiscard.filter((offset) => queue.pending!.has(offset));
    for (const loaded of toRedrive) {
      const { topicId = '', failure } = loaded.envelope ?? {};
      if (!failure || !queue.pending!.has(loaded.row.offset) || !state.subscription(groupId, topicId)) continue;
      const retries = state.queue(retryTopicId(groupId, topicId), RETRY_QUEUE_ID);
      change.append(retries, [entryOf(loaded, { failure: { ...failure, attempts: 0 } })]);
      settled.push(loaded.row.offset);
    }
    journal.write(change.settle(queue, settled), change.entries.length > 0 ? 'move' : 'bookkeeping');
    return settled.length;
  }
}
