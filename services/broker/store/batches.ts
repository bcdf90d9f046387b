import { HoldMQError } from '../../protocol/errors';
import type { Change } from './change';
import type { Core } from './core';
import type { Entry } from './log/record';
import { PREPARED, TIMERS } from './state/queue';
import { pairKey, type State } from './state/state';

const MAX_OPEN_TRANSACTIONS = 100_000;

/** Messages for one topic, which have been decoded and checked. */
export interface BatchToStore {
  readonly topicId: string;
  readonly queues: readonly {
    readonly queueId: number;
    readonly messages: readonly Pick<Entry, 'bytes' | 'message'>[];
  }[];
  /** Empty: resends are not recognised. */
  readonly producerId: string;
  readonly sequence: number;
  readonly firstUnconfirmed: number;
  readonly transactional: boolean;
  readonly checkAfterMs: number;
}

export interface StoredBatch {
  /** It had been stored before, though perhaps not yet synced. */
  readonly duplicate: boolean;
  /** For each entry of `queues`, the offset of its first message that does not wait. Empty for a duplicate. */
  readonly firstOffsets: number[];
}

const lastSequence = (state: State, topicId: string, producerId: string): number =>
  state.series.get(pairKey(topicId, producerId))?.sequence ?? 0;

export const isResend = (state: State, topicId: string, producerId: string, sequence: number): boolean =>
  producerId !== '' && sequence > 0 && sequence <= lastSequence(state, topicId, producerId);

const isScheduled = ({ message }: Entry): boolean => message.deliverAtMs !== 0;

/** Puts messages in their queue, or among the timers if they have a delivery time. Returns the first one's offset. */
export function enqueue(
  state: State,
  change: Change,
  topicId: string,
  queueId: number,
  entries: readonly Entry[],
): number {
  const queue = state.queue(topicId, queueId);
  if (!entries.some(isScheduled)) return change.append(queue, entries);
  const scheduled = entries.filter(isScheduled).map((entry) => ({ ...entry, envelope: { queueId } }));
  const dueAtMs = scheduled.map(({ message }) => message.deliverAtMs);
  change.append(state.queue(topicId, TIMERS), scheduled, dueAtMs);
  return change.append(
    queue,
    entries.filter((entry) => !isScheduled(entry)),
  );
}

function prepare(state: State, change: Change, { topicId, queues, checkAfterMs }: BatchToStore): void {
  const fresh = new Map<string, Entry>();
  for (const { queueId, messages } of queues) {
    for (const entry of messages) {
      const { messageId } = entry.message;
      if (!state.transactions.has(pairKey(topicId, messageId)))
        fresh.set(messageId, { ...entry, envelope: { queueId } });
    }
  }
  if (state.transactions.size + fresh.size > MAX_OPEN_TRANSACTIONS) {
    const problem = `The broker has ${state.transactions.size} open transactions; the limit is ${MAX_OPEN_TRANSACTIONS}.`;
    throw new HoldMQError('BUSY', problem, 'Commit or roll back prepared messages. See: holdmq transaction list');
  }
  let offset = change.append(state.queue(topicId, PREPARED), [...fresh.values()]);
  const [preparedAtMs, checkAtMs] = [change.nowMs, change.nowMs + checkAfterMs];
  for (const messageId of fresh.keys()) {
    change.add({ op: 'prepare', transaction: { topicId, messageId, offset: offset++, preparedAtMs, checkAtMs } });
  }
}

function checkSequence(state: State, { topicId, producerId, sequence, firstUnconfirmed }: BatchToStore): void {
  const expected = lastSequence(state, topicId, producerId) + 1;
  if (sequence === expected || (sequence > expected && sequence === firstUnconfirmed)) return;
  const problem = `Batch ${sequence} arrived while the broker waits for batch ${expected}.`;
  throw new HoldMQError('OUT_OF_SEQUENCE', problem, 'Send the unconfirmed batches again, in order.');
}

/** Stores all of a batch in one record, or throws and stores none of it. */
export function storeBatch({ state, journal }: Core, batch: BatchToStore): StoredBatch {
  const { topicId, producerId, sequence } = batch;
  if (isResend(state, topicId, producerId, sequence)) return { duplicate: true, firstOffsets: [] };
  const change = journal.change();
  if (producerId !== '') {
    checkSequence(state, batch);
    change.add({ op: 'sequence', series: pairKey(topicId, producerId), sequence, atMs: change.nowMs });
  }
  if (batch.transactional) prepare(state, change, batch);
  const firstOffsets = batch.queues.map(({ queueId, messages }) =>
    enqueue(state, change, topicId, queueId, batch.transactional ? [] : messages),
  );
  journal.write(change, 'send');
  return { duplicate: false, firstOffsets };
}
