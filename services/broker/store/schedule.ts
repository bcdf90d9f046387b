import { HoldMQError, quote } from '../../protocol/errors';
import { MIB } from '../../protocol/limits';
import { nextTurn, type Timer } from '../../runtime/clock';
import { Chore } from './chore';
import type { Core } from './core';
import { entryOf, rowsWithin } from './entries';
import { byDueTime, type Row } from './index/segment-index';
import { lookUpId } from './lookup';
import { PREPARED, TIMERS, WITHDRAWN, type Queue } from './state/queue';
import { noteWithdrawal } from './withdrawals';

const STEP_ROWS = 1024;
const STEP_BYTES = MIB;

/** Moves scheduled messages and retries into their queues when they are due. Each segment's index keeps its own. */
export class Schedule {
  readonly #chore: Chore;
  #alarm: { atMs: number; timer: Timer } | undefined;

  constructor(private readonly core: Core) {
    this.#chore = new Chore(
      () => this.#deliverAll(),
      (error) => core.journal.fail(error),
    );
  }

  /** Withdraws a scheduled message. Repeating it succeeds. */
  async cancel(topicId: string, messageId: string): Promise<void> {
    const { state, journal } = this.core;
    const find = (wants: (queue: Queue, offset: number) => boolean): ReturnType<typeof lookUpId> =>
      lookUpId(this.core, topicId, messageId, wants);
    const isWaiting = (queue: Queue, offset: number): boolean => queue.queueId === TIMERS && queue.pending!.has(offset);
    let cancelled = false;
    // A resend can have stored the message twice.
    for (let timer = await find(isWaiting); timer; timer = await find(isWaiting)) {
      if (!isWaiting(timer.queue, timer.row.offset)) continue;
      const change = journal.change().settle(timer.queue, [timer.row.offset]);
      journal.write(noteWithdrawal(state, change, topicId, messageId), 'bookkeeping');
      cancelled = true;
    }
    if (cancelled) return;
    const outcome = await find(({ queueId }) => queueId !== TIMERS && queueId !== PREPARED);
    if (outcome?.queue.queueId === WITHDRAWN) return;
    throw outcome
      ? new HoldMQError(
          'CONFLICT',
          `Message ${quote(messageId)} has been delivered.`,
          'Cancel a message before it is due.',
        )
      : new HoldMQError(
          'MESSAGE_NOT_FOUND',
          `No scheduled message has the id ${quote(messageId)}.`,
          'Check the topic and the id.',
        );
  }

  /** Delivers all that is due, then sets the alarm for the next. */
  deliverDue(): Promise<void> {
    return this.#chore.run();
  }

  /** A timer was added, and it is in the active segment. */
  noteAdded(): void {
    this.#setAlarm(this.core.segments.list.at(-1)!.index.nextDueAtMs);
  }

  stop(): Promise<void> {
    this.#alarm?.timer.cancel();
    return this.#chore.stop();
  }

  #setAlarm(atMs: number): void {
    if (this.#chore.stopped || atMs >= (this.#alarm?.atMs ?? Infinity)) return;
    const { clock } = this.core;
    this.#alarm?.timer.cancel();
    const timer = clock.after(atMs - clock.nowMs(), () => {
      this.#alarm = undefined;
      void this.deliverDue();
    });
    this.#alarm = { atMs, timer };
  }

  async #deliverAll(): Promise<void> {
    const { segments, journal } = this.core;
    while (!this.#chore.stopped && (await segments.reading(() => this.#deliverSome()))) {
      await Promise.all([journal.synced(), nextTurn(this.core.clock)]);
    }
    this.#setAlarm(segments.list.reduce((next, { index }) => Math.min(next, index.nextDueAtMs), Infinity));
  }

  readonly #isPending = ({ queue, offset }: Row): boolean =>
    this.core.state.queuesByNumber.get(queue)?.pending?.has(offset) === true;

  /** The earliest of the timers that are due, from all segments. */
  async #nextDue(): Promise<Row[]> {
    const { segments, clock } = this.core;
    let [due, untilMs]: [Row[], number] = [[], clock.nowMs()];
    for (const segment of segments.list) {
      if (segment.index.nextDueAtMs > untilMs) continue;
      const more = await segments.query(segment, (index) => index.dueTimers(untilMs, STEP_ROWS, this.#isPending));
      // While it is being copied forward, a timer is in two segments.
      const sorted = [...more, ...due].sort(byDueTime);
      due = sorted.filter((row, at) => at === 0 || byDueTime(row, sorted[at - 1]!) !== 0).slice(0, STEP_ROWS);
      if (due.length === STEP_ROWS) untilMs = due.at(-1)!.dueAtMs;
    }
    return rowsWithin(due, STEP_BYTES);
  }

  /** Returns whether anything was due. */
  async #deliverSome(): Promise<boolean> {
    const { state, entries, journal } = this.core;
    const rows = await this.#nextDue();
    const inLogOrder = rows.toSorted((a, b) => a.segment - b.segment || a.start - b.start);
    const loaded = new Map((await entries.load(inLogOrder)).map((entry) => [entry?.row, entry]));
    const change = journal.change();
    const fired = new Map<Queue, number[]>();
    for (const row of rows.filter(this.#isPending)) {
      const [timers, entry] = [state.queuesByNumber.get(row.queue)!, loaded.get(row)];
      if (entry) {
        const { queueId = 0, failure } = entry.envelope ?? {};
        change.append(state.queue(timers.topicId, queueId), [entryOf(entry, failure && { failure })]);
      }
      if (!fired.get(timers)?.push(row.offset)) fired.set(timers, [row.offset]);
    }
    for (const [timers, offsets] of fired) change.settle(timers, offsets);
    journal.write(change, 'move');
    return rows.length > 0;
  }
}
