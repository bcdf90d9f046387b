import type { HoldMQError } from '../../protocol/errors';
import type { Delivery, DeliveryListener } from './delivery';
import { checkDurationMs } from './verdicts';

/** A handler's second argument. */
export interface HandlerContext {
  /**
   * Fires when the handler runs out of time or its message may have gone to another member; `reason` says which. A
   * handler that gives up must throw, since returning means that the message was handled.
   */
  readonly signal: AbortSignal;
  /**
   * Above that of any earlier handler of this order key that was told to stop. Store it with a write, for each order key,
   * to refuse a stale handler's.
   */
  readonly epoch: number;
  /** Gives the handler this long from now. */
  readonly extend: (timeoutMs: number) => void;
}

export interface RunOwner {
  onAborted(run: HandlerRun, reason: HoldMQError): void;
}

/** One call of a handler, with one message or a batch from one queue. It makes a signal only if asked for one. */
export class HandlerRun implements HandlerContext, DeliveryListener {
  finished = false;
  #controller: AbortController | undefined;
  #reason: HoldMQError | undefined;

  constructor(
    readonly deliveries: readonly Delivery[],
    private readonly owner: RunOwner,
  ) {
    for (const delivery of deliveries) delivery.listener = this;
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.#reason) this.#controller.abort(this.#reason);
    return this.#controller.signal;
  }

  get epoch(): number {
    return this.deliveries[0]!.epoch;
  }

  get extend(): (timeoutMs: number) => void {
    return (timeoutMs) => {
      const checkedMs = checkDurationMs('timeout', timeoutMs);
      for (const delivery of this.deliveries) delivery.extend(checkedMs);
    };
  }

  onAbort(_delivery: Delivery, reason: HoldMQError): void {
    this.#reason ??= reason;
    // The handler's listeners run outside the engine's stack, after the rest of the batch has been dealt with.
    queueMicrotask(() => {
      this.#controller?.abort(this.#reason);
      this.owner.onAborted(this, reason);
    });
  }
}
