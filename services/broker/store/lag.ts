import { nextTurn } from '../../runtime/clock';
import type { Core } from './core';
import { hashOfTag } from './index/hashes';
import type { Cursor } from './state/cursor';
import type { OffsetRanges } from './state/offset-ranges';
import type { Queue } from './state/queue';

const STEP_ROWS = 4096;
/** Beyond this many rows of one queue, the rest is counted without looking at its tags. */
export const MAX_COUNTED_ROWS = 256 * 1024;

export interface MessageCount {
  readonly count: number;
  /** `count` includes messages whose tags were not looked at. */
  readonly isUpperBound: boolean;
  /** When the oldest of the counted messages was stored. 0 if there is none. */
  readonly oldestStoredAtMs: number;
  /** How many index rows it took to count them. */
  readonly scannedRows: number;
}

export type OffsetSet = Pick<OffsetRanges, 'has' | 'nextMissing' | 'missingBetween'>;

export interface CountRequest {
  readonly queue: Queue;
  /** Only stored and synced messages below this offset count. */
  readonly end: number;
  readonly except: OffsetSet;
  /** If given, only messages that have one of them count. */
  readonly tags: readonly string[] | undefined;
  readonly maxRows: number;
}

/** Counts a queue's messages from the indexes alone. */
export async function countMessages({ entries, clock }: Core, request: CountRequest): Promise<MessageCount> {
  const { queue, except, tags, maxRows } = request;
  const end = Math.min(request.end, queue.maxOffset);
  const hashes = tags && new Set(tags.map(hashOfTag));
  // Where every message counts, only the oldest has to be looked at.
  const selective = hashes !== undefined || queue.pending !== undefined;
  let count = 0;
  let oldestStoredAtMs = 0;
  let scannedRows = 0;
  let from = except.nextMissing(queue.minOffset);
  while (from < end && scannedRows < maxRows && (selective || count === 0)) {
    if (scannedRows > 0) await nextTurn(clock);
    const rows = await entries.rows(queue, from, selective ? Math.min(STEP_ROWS, end - from) : 1);
    for (const { offset, tagHash, storedAtMs } of rows) {
      if (offset >= end || except.has(offset) || queue.pending?.has(offset) === false) continue;
      if (hashes?.has(tagHash) === false) continue;
      count++;
      oldestStoredAtMs ||= storedAtMs;
    }
    scannedRows += rows.length;
    from = except.nextMissing((rows.at(-1)?.offset ?? end) + 1);
  }
  const rest = except.missingBetween(from, end);
  if (count === 0 && rest > 0) oldestStoredAtMs = (await entries.rows(queue, from, 1))[0]?.storedAtMs ?? 0;
  return { count: count + rest, isUpperBound: selective && rest > 0, oldestStoredAtMs, scannedRows };
}

/** The synced messages that a cursor has not acknowledged. */
export type Lag = Omit<MessageCount, 'scannedRows'>;

export async function measureLag(core: Core, cursor: Cursor, tags: readonly string[] | undefined): Promise<Lag> {
  const request = { queue: cursor.queue, end: Infinity, except: cursor.acked, tags, maxRows: MAX_COUNTED_ROWS };
  const { count, isUpperBound, oldestStoredAtMs } = await countMessages(core, request);
  return { count, isUpperBound, oldestStoredAtMs };
}
