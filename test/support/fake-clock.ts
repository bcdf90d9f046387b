import type { Clock, Timer } from '../../services/runtime/clock';

/** A clock that moves only when told to. */
export class FakeClock implements Clock {
  #elapsedMs = 0;
  readonly #timers = new Set<{ atMs: number; periodMs?: number; run: () => void }>();

  constructor(public startMs = Date.UTC(2026, 0, 1)) {}

  nowMs = () => this.startMs + this.#elapsedMs;
  monotonicMs = () => this.#elapsedMs;
  after = (delayMs: number, run: () => void) => this.#add({ atMs: this.#elapsedMs + Math.max(0, delayMs), run });
  every = (periodMs: number, run: () => void) => this.#add({ atMs: this.#elapsedMs + periodMs, periodMs, run });
  /** The event loop is the real one. */
  atTurnEnd = (run: () => void) => void setImmediate(run);

  get pendingTimers() {
    return this.#timers.size;
  }

  /** Lets time pass on both clocks, as for a process that is frozen: its timers have as long to go as before. */
  leap(byMs: number) {
    this.#elapsedMs += byMs;
    for (const timer of this.#timers) timer.atMs += byMs;
  }

  /** Runs the timers that fall due, in order. */
  advance(byMs: number) {
    const untilMs = this.#elapsedMs + byMs;
    for (;;) {
      let next;
      for (const timer of this.#timers) if (timer.atMs <= untilMs && (!next || timer.atMs < next.atMs)) next = timer;
      if (!next) break;
      this.#elapsedMs = next.atMs;
      if (next.periodMs === undefined) this.#timers.delete(next);
      else next.atMs += next.periodMs;
      next.run();
    }
    this.#elapsedMs = untilMs;
  }

  #add(timer: { atMs: number; periodMs?: number; run: () => void }): Timer {
    this.#timers.add(timer);
    return { cancel: () => void this.#timers.delete(timer) };
  }
}
