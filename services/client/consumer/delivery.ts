import type { HoldMQError } from '../../protocol/errors';
import type { Grant } from '../../protocol/generated/wire';
import { ReceivedMessage } from '../received-message';
import type { BufferedMessage } from './buffered-message';

/** How much a taker has room for. */
export interface Demand {
  readonly maxMessages: number;
  /** The first message may exceed it. Each counts with half a KiB for what goes around it. */
  readonly maxBytes?: number;
  /** How long each may stay unsettled before it counts as failed. Default 15 minutes. */
  readonly timeoutMs?: number;
  /** Replaces the group's retry delay after such a timeout. */
  readonly timeoutRetryDelayMs?: number;
  /**
   * The taker handles them in their order and settles them all at once. They then come from one queue, and several
   * may share an order key.
   */
  readonly batch?: boolean;
}

/** How an attempt failed. */
export interface Setback {
  /** Kept with the retry or the dead letter. */
  readonly error: string;
  /** Replaces the group's retry delay. */
  readonly delayMs?: number;
  /** Make it a dead letter now. */
  readonly deadLetter?: boolean;
}

export interface DeliveryListener {
  /**
   * The work on a delivery should stop. If it is no longer `open`, it timed out or was settled from outside. If it
   * still is, its lease is gone or may be: an `ack` counts even so, and a `nack` costs no attempt. It can be
   * called again for the same delivery, when matters get worse.
   */
  onAbort(delivery: Delivery, reason: HoldMQError): void;
}

/** The queue's side of a delivery. */
export interface Settler {
  ack(delivery: Delivery): void;
  acksConfirmed(): Promise<void>;
  nack(delivery: Delivery, setback: Setback): Promise<void>;
  giveBack(delivery: Delivery): void;
  extend(delivery: Delivery, timeoutMs: number): void;
}

/** One attempt at one message. The first of `ack`, `nack`, `giveBack` and its timeout decides it; the rest do nothing. */
export class Delivery {
  /** Set it to hear of aborts. */
  listener: DeliveryListener | undefined = undefined;
  /** Whether it is still undecided. */
  open = true;
  /** Why the work on it should stop, once it should. */
  abortReason: HoldMQError | undefined = undefined;
  readonly attempt: number;
  #message: ReceivedMessage | undefined = undefined;

  constructor(
    private readonly settler: Settler,
    /** Its encoded bytes, origin and offset. Only the engine may change it. */
    readonly entry: BufferedMessage,
    /** The lease that it was taken under: its fencing epoch, and the tokens that settle it from elsewhere. */
    readonly lease: Pick<Grant, 'epoch' | 'leaseToken' | 'cursorToken'>,
    /** Whether a failure is retried by this queue's owner, as order and broadcasting need. */
    readonly inPlace: boolean,
    readonly demand: Demand,
    /** Monotonic. */
    public deadlineMs: number,
  ) {
    this.attempt = entry.attempt;
  }

  /** Decoded on first use, which a sidecar never makes. */
  get message(): ReceivedMessage {
    const { bytes, origin, offset } = this.entry;
    return (this.#message ??= new ReceivedMessage(bytes, origin, origin, offset, this.attempt));
  }

  /** Whether its queue has been lost or handed over. Nothing times it then. */
  get orphaned(): boolean {
    return this.open && this.entry.state === 'gone';
  }

  /** It was handled. Acks are sent in batches, and `ConsumerEngine.close` waits for them. */
  ack(): void {
    if (this.open) this.settler.ack(this);
  }

  /** Like `ack`, and resolves once that is on disk. It waits for as long as the broker is away. */
  ackDurably(): Promise<void> {
    this.ack();
    return this.settler.acksConfirmed();
  }

  /** It failed. The promise may be ignored; it resolves once that is on disk, and rejects if the lease ends first. */
  nack(setback: Setback): Promise<void> {
    return this.open ? this.settler.nack(this, setback) : Promise.resolve();
  }

  /** It was not handled and did not fail: it is delivered again at once, and no attempt is spent. */
  giveBack(): void {
    if (this.open) this.settler.giveBack(this);
  }

  /** Sets its timeout anew, counted from now. */
  extend(timeoutMs: number): void {
    if (this.open) this.settler.extend(this, timeoutMs);
  }
}
