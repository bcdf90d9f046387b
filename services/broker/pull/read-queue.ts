import type { MessageRun } from '../../protocol/generated/wire';
import { LIMITS, MIB } from '../../protocol/limits';
import { decodeMessage } from '../../protocol/message-codec';
import { groupOfDeadLetterTopic, RETRY_QUEUE_ID } from '../../protocol/names';
import type { ReadResult, Store } from '../store/store';
import type { Pull, PullSource } from './pull';

// These keep an answer under the 4 MiB that stock gRPC clients take, unless one message alone is about that large.
const MAX_BYTES = 3 * MIB;
const MAX_MESSAGES_WITH_HISTORY = 128;
const ANSWER_BYTES = 96;
const RUN_BYTES = 32;
const MESSAGE_BYTES = 5;
const HISTORY_BYTES = 64 + LIMITS.nameCharacters;

const isRetryQueue = ({ lease }: PullSource): boolean => lease?.cursor.queueId === RETRY_QUEUE_ID;

/** One bounded scan from the pull's offset. */
export function readQueue(
  store: Store,
  { offset, maxMessages, maxBytes }: Pull,
  source: PullSource,
): Promise<ReadResult> {
  const { topic, queue, filter, lease } = source;
  const hasHistory = isRetryQueue(source) || groupOfDeadLetterTopic(topic) !== undefined;
  // A retry passed the filter of its day, and a later filter must not lose it.
  const filtered = !filter.matchesAll && !isRetryQueue(source);
  return store.read(queue, {
    offset,
    maxMessages: hasHistory ? Math.min(maxMessages, MAX_MESSAGES_WITH_HISTORY) : maxMessages,
    maxBytes: Math.min(maxBytes, MAX_BYTES),
    tags: filtered ? filter.tags : undefined,
    matches: filtered ? (bytes) => filter.matches(decodeMessage(bytes)) : undefined,
    cursor: lease?.cursor,
  });
}

/** At least the size on the wire of an answer with what was read. */
export function answerBytes(read: ReadResult | undefined): number {
  if (!read) return ANSWER_BYTES;
  let sizeBytes = ANSWER_BYTES + read.bytes + read.count * MESSAGE_BYTES + read.runs.length * RUN_BYTES;
  for (const { failure } of read.runs) if (failure) sizeBytes += HISTORY_BYTES + Buffer.byteLength(failure.lastError);
  return sizeBytes;
}

/** The offsets from `from` up to `to` that are in none of the runs, as pairs. */
export function gapsBetween(runs: readonly MessageRun[], from: number, to: number): number[] {
  const ranges: number[] = [];
  let start = from;
  for (const { firstOffset, messages } of runs) {
    if (start < firstOffset) ranges.push(start, firstOffset);
    start = firstOffset + messages.length;
  }
  if (start < to) ranges.push(start, to);
  return ranges;
}
