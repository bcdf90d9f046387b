import type { Specs } from '../../../protocol/generated/wire';
import type { Stretch } from '../log/stretches';
import type { Cursor, InPlaceFailure, Lease } from './cursor';
import type { SavedBits } from './offset-bits';
import type { Damage, Transaction } from './operations';
import type { Queue } from './queue';
import type { State } from './state';
import type { Start } from './subscription';
import type { UnhandledRange } from './unhandled';

interface SavedQueue {
  readonly queueId: number;
  readonly number: number;
  readonly next: number;
  readonly runStarts: Queue['runStarts'];
  readonly pending?: SavedBits | undefined;
}

interface SavedCursor {
  readonly queueId: number;
  readonly instance: string;
  readonly acked: readonly number[];
  readonly generation?: number;
  readonly unhandled?: readonly UnhandledRange[];
  readonly lease?: Lease | undefined;
  readonly leftAtMs?: number | undefined;
  readonly failures?: readonly [number, InPlaceFailure][] | undefined;
}

/** The whole state, as JSON. It heads each segment, so that recovery needs no earlier one. */
export interface Checkpoint {
  /** The stretches of the earlier log that are still needed. Each is one segment, or several that follow one another. */
  readonly segments: readonly Stretch[];
  readonly specs: Specs;
  readonly runs: readonly [id: string, number: number][];
  readonly lastQueueNumber: number;
  readonly lastEpoch: number;
  readonly topics: readonly { readonly topicId: string; readonly queues: readonly SavedQueue[] }[];
  readonly subscriptions: readonly {
    readonly start: Start;
    readonly skippingRetries?: boolean;
    readonly cursors: readonly SavedCursor[];
  }[];
  readonly series: readonly (readonly [series: string, sequence: number, atMs: number])[];
  readonly transactions: readonly Transaction[];
  readonly damage: readonly (Damage & { accepted: boolean })[];
  readonly hasUnknownLoss: boolean;
  readonly recordsUnhandled?: boolean;
}

const saveQueue = ({ queueId, number, next, runStarts, pending }: Queue): SavedQueue => ({
  queueId,
  number,
  next,
  runStarts,
  pending: pending?.save(),
});

const saveCursor = ({
  queue,
  queueId,
  instance,
  generation,
  acked,
  unhandled,
  lease,
  leftAtMs,
  failures,
}: Cursor): SavedCursor => ({
  queueId,
  instance,
  generation,
  acked: acked.toPairs(),
  unhandled: unhandled.after(queue.minOffset),
  lease,
  leftAtMs,
  failures: failures.size > 0 ? [...failures] : undefined,
});

/** The result shares objects with the state, so it must be encoded at once. */
export const saveCheckpoint = (state: State, segments: Checkpoint['segments']): Checkpoint => ({
  segments,
  specs: state.specs.all(),
  runs: [...state.runs],
  lastQueueNumber: state.lastQueueNumber,
  lastEpoch: state.lastEpoch,
  topics: [...state.topics].map(([topicId, queues]) => ({
    topicId,
    queues: [...queues.values()].filter((queue) => queue.next > 0).map(saveQueue),
  })),
  subscriptions: state.allSubscriptions().map((subscription) => ({
    start: subscription.start,
    skippingRetries: subscription.skippingRetries,
    cursors: subscription
      .cursors()
      .filter((cursor) => cursor.durable || cursor.lease)
      .map(saveCursor),
  })),
  series: [...state.series].map(([series, { sequence, atMs }]) => [series, sequence, atMs]),
  transactions: [...state.transactions.values()],
  damage: [...state.damage.values()],
  hasUnknownLoss: state.hasUnknownLoss,
  recordsUnhandled: state.recordsUnhandled,
});

/** Fills an empty state. */
export function restoreCheckpoint(state: State, checkpoint: Checkpoint): void {
  state.specs.put(checkpoint.specs);
  for (const [id, number] of checkpoint.runs) state.apply({ op: 'run', id, number });
  state.lastQueueNumber = checkpoint.lastQueueNumber;
  state.lastEpoch = checkpoint.lastEpoch;
  for (const { topicId, queues } of checkpoint.topics) {
    for (const saved of queues) {
      const queue = state.queue(topicId, saved.queueId);
      if (saved.number > 0) state.numberQueue(queue, saved.number);
      queue.next = saved.next;
      queue.runStarts = saved.runStarts;
      queue.pending?.restore(saved.pending ?? []);
    }
  }
  for (const { start, skippingRetries = false, cursors } of checkpoint.subscriptions) {
    const subscription = state.subscribe(start);
    subscription.skippingRetries = skippingRetries;
    for (const saved of cursors) {
      const cursor = subscription.cursor(saved.queueId, saved.instance, 0);
      cursor.acknowledge(saved.acked);
      cursor.generation = saved.generation ?? start.generation;
      for (const [from, to, reason] of saved.unhandled ?? []) cursor.unhandled.set(from, to, reason);
      cursor.lease = saved.lease;
      cursor.leftAtMs = saved.leftAtMs;
      cursor.durable ||= saved.lease?.durable ?? true;
      for (const [offset, failure] of saved.failures ?? []) cursor.failures.set(offset, failure);
    }
  }
  for (const [series, sequence, atMs] of checkpoint.series) state.series.set(series, { sequence, atMs });
  for (const transaction of checkpoint.transactions) state.apply({ op: 'prepare', transaction });
  for (const damage of checkpoint.damage) state.damage.set(damage.position, damage);
  state.hasUnknownLoss = checkpoint.hasUnknownLoss;
  state.recordsUnhandled = checkpoint.recordsUnhandled ?? false;
}
