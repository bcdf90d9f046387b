/** What a `PullState` asks of its surroundings. */
export interface PullTimers {
  backoffMs(failures: number): number;
  /** Call the puller's `onAlarm` no later than this monotonic time. */
  ringBy(atMs: number): void;
}

export interface OpenPull {
  readonly requestId: number;
  readonly sentAtMs: number;
  /** A pull is held only once the end has been seen, so that an empty queue can be told from a silent broker. */
  readonly isHeld: boolean;
}

/** One pull at a time, with its hold, its timeout and the back-off after a failure. `Details` are the puller's own. */
export class PullState<Details extends object = object> {
  /** Whether the broker's last word was that nothing more is waiting. */
  caughtUp = false;
  #open: (OpenPull & Details) | undefined;
  #failures = 0;
  #quietUntilMs = 0;

  constructor(
    private readonly timeoutMs: number,
    private readonly timers: PullTimers,
  ) {}

  get open(): (OpenPull & Details) | undefined {
    return this.#open;
  }

  begin(requestId: number, nowMs: number, details: Details): OpenPull {
    this.#open = { requestId, sentAtMs: nowMs, isHeld: this.caughtUp, ...details };
    this.timers.ringBy(nowMs + this.timeoutMs);
    return this.#open;
  }

  /** The broker has answered: it works, and says whether more is waiting. */
  onAnswered(caughtUp: boolean): void {
    this.#open = undefined;
    this.#failures = 0;
    this.caughtUp = caughtUp;
  }

  /** Forgets the open pull, and what the broker last said. */
  reset(): void {
    this.#open = undefined;
    this.caughtUp = false;
  }

  /** Whether the open pull's time is up. If not, the alarm is set for then. */
  hasTimedOut(nowMs: number): boolean {
    return this.#open !== undefined && this.#isDue(this.#open.sentAtMs + this.timeoutMs, nowMs);
  }

  /** After a failure, nothing is to be sent for a while, which grows with each failure in a row. */
  backOff(nowMs: number): void {
    this.#quietUntilMs = nowMs + this.timers.backoffMs(++this.#failures);
  }

  /** Whether the back-off is over. If not, the alarm is set for then. */
  maySend(nowMs: number): boolean {
    return this.#isDue(this.#quietUntilMs, nowMs);
  }

  #isDue(atMs: number, nowMs: number): boolean {
    if (nowMs < atMs) this.timers.ringBy(atMs);
    return nowMs >= atMs;
  }
}

/** The id after this one. Ids are 32 bits on the wire, and never 0. */
export const nextRequestId = (last: number): number => (last % 0x3fffffff) + 1;
