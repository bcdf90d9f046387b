import { sleep, type Clock } from '../runtime/clock';

/** Knows whether applications are still using the sidecar. */
export class Activity {
  #inFlight = 0;
  #lastAtMs = -Infinity;

  constructor(private readonly clock: Clock) {}

  touch(): void {
    this.#lastAtMs = this.clock.monotonicMs();
  }

  track<T>(work: Promise<T>): Promise<T> {
    this.#inFlight++;
    work.then(this.#finished, this.#finished);
    return work;
  }

  /** Resolves once nothing has been going on for that long, or at the monotonic deadline. */
  async quietFor(quietMs: number, deadlineMs: number): Promise<void> {
    for (;;) {
      if (this.#inFlight > 0) this.touch();
      const waitMs = Math.min(this.#lastAtMs + quietMs, deadlineMs) - this.clock.monotonicMs();
      if (waitMs <= 0) return;
      await sleep(this.clock, waitMs);
    }
  }

  readonly #finished = (): void => {
    this.#inFlight--;
    this.touch();
  };
}
