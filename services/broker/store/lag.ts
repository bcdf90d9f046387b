import { nextTurn } from '../../runtime/clock';
import type { Core } from './core';
import { hashOfTag } from './index/hashes';
import type { Cursor } from './state/cursor';

const STEP_ROWS = 4096;
/** Beyond this many rows of one queue, the rest is counted without looking at its tags. */
const MAX_ROWS = 256 * 1024;

export interface Lag {
  /** Synced messages that are not acknowledged. */
  readonly count: number;
  /** `count` includes messages whose tags were not looked at. */
  readonly isUpperBound: boolean;
  /** When the oldest of them was stored. 0 if there is none. */
  readonly oldestStoredAtMs: number;
}

export async function measureLag(
  { entries, clock }: Core,
  cursor: Cursor,
  tags: readonly string[] | undefined,
): Promise<Lag> {
  const { queue } = cursor;
  const end = queue.maxOffset;
  const hashes = tags && new Set(tags.map(hashOfTag));
  // Where every unacknowledged message counts, only the oldest has to be looked at.
  const selective = hashes !== undefined || queue.pending !== undefined;
  let [count, oldestStoredAtMs, scanned] = [0, 0, 0];
  let from = cursor.acked.nextMissing(queue.minOffset);
  while (from < end && scanned < MAX_ROWS && (selective || count === 0)) {
    if (scanned > 0) await nextTurn(clock);
    const rows = await entries.rows(queue, from, selective ? STEP_ROWS : 1);
    for (const { offset, tagHash, storedAtMs } of rows) {
      if (offset >= end || cursor.isAcked(offset) || queue.pending?.has(offset) === false) continue;
      if (hashes?.has(tagHash) === false) continue;
      count++;
      oldestStoredAtMs ||= storedAtMs;
    }
    scanned += rows.length;
    from = cursor.acked.nextMissing((rows.at(-1)?.offset ?? end) + 1);
  }
  const rest = cursor.unackedBetween(from, end);
  return { count: count + rest, isUpperBound: selective && rest > 0, oldestStoredAtMs };
}
