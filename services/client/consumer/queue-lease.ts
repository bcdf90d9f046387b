import { HoldMQError } from '../../protocol/errors';
import type { AcquireInput, Grant } from '../../protocol/generated/wire';
import { backoffMs } from '../../runtime/backoff';
import type { Timer } from '../../runtime/clock';
import type { Environment } from '../../runtime/environment';
import type { ConsumeStream } from '../consume-stream';

export interface LeaseListener {
  /** What to ask the broker, but for the token. */
  request(): AcquireInput;
  /** The lease is live: for the first time, or again after a lost stream. */
  onGrant(grant: Grant, reclaimed: boolean): void;
  /** It could not be reclaimed. */
  onLost(reason: HoldMQError): void;
  /** The broker refuses for now. The lease goes on asking. */
  onRefused(error: HoldMQError): void;
}

/** One lease on one queue, from asking for it, through reclaims, to giving it back. */
export class QueueLease {
  /** The latest grant, even while the lease waits to be reclaimed. */
  grant: Grant | undefined;
  /** Whether the current stream holds the lease. */
  live = false;
  #askingId: number | undefined;
  #retry: Timer | undefined;
  #failures = 0;
  #abandoned = false;

  constructor(
    private readonly stream: ConsumeStream,
    private readonly listener: LeaseListener,
    private readonly environment: Environment,
  ) {}

  ask(): void {
    this.#retry?.cancel();
    const request = { ...this.listener.request(), leaseToken: this.grant?.leaseToken };
    const requestId = this.stream.acquire(request, (answer) => {
      if (this.#askingId !== requestId) return;
      this.#askingId = undefined;
      if (answer instanceof HoldMQError) this.#refused(answer);
      else this.#granted(answer);
    });
    this.#askingId = requestId;
  }

  /** Asks again, on the stream to come. */
  onDisconnect(): void {
    this.live = false;
    if (!this.#abandoned) this.ask();
  }

  /** Gives the lease back, or stops waiting for it. Without a stream there is nothing to wait for: it lapses. */
  release(onDone: () => void): void {
    const [acquireRequestId, leaseToken] = [this.#askingId, this.live ? this.grant?.leaseToken : undefined];
    this.abandon();
    if (acquireRequestId === undefined && leaseToken === undefined) return onDone();
    const waits = this.stream.open;
    if (acquireRequestId !== undefined) this.stream.forget(acquireRequestId);
    this.stream.release({ acquireRequestId, leaseToken }, () => waits && onDone());
    if (!waits) onDone();
  }

  /** Stops all that it is doing, for a lease that is gone. */
  abandon(): void {
    this.#abandoned = true;
    this.live = false;
    this.#askingId = undefined;
    this.#retry?.cancel();
  }

  #granted(grant: Grant): void {
    const reclaimed = this.grant !== undefined;
    this.grant = grant;
    this.live = true;
    this.#failures = 0;
    this.listener.onGrant(grant, reclaimed);
  }

  #refused(error: HoldMQError): void {
    if (this.grant && !error.retryable) return this.listener.onLost(error);
    const { clock, random } = this.environment;
    this.#retry = clock.after(backoffMs(random, ++this.#failures), () => this.ask());
    this.listener.onRefused(error);
  }
}
