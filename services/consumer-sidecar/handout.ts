import type { Delivery, DeliveryListener, Setback } from '../client/consumer/delivery';
import type { ConsumeContext, ConsumeOutcome, HookChain } from '../client/hooks/hooks';
import type { HoldMQError } from '../protocol/errors';
import { formatReceiptHandle } from './receipt-handle';

const HANDLED: ConsumeOutcome = { ok: true };

export interface HandoutOwner {
  readonly group: string;
  readonly topic: string;
  readonly hooks: HookChain | undefined;
  onAbort(handout: Handout, reason: HoldMQError): void;
  /** It needs nothing more from the application. */
  onDone(handout: Handout): void;
}

/** A delivery that an application has, and knows by its receipt handle. */
export class Handout implements DeliveryListener {
  readonly handle: string;
  readonly #hooked: ConsumeContext | undefined;
  #done = false;

  constructor(
    readonly delivery: Delivery,
    readonly owner: HandoutOwner,
  ) {
    this.handle = formatReceiptHandle(delivery);
    delivery.listener = this;
    this.#hooked = owner.hooks && { group: owner.group, messages: [delivery.message] };
    owner.hooks?.beforeConsume(this.#hooked!);
  }

  ack(): void {
    this.delivery.ack();
    this.#finish(HANDLED);
  }

  ackDurably(): Promise<void> {
    const confirmed = this.delivery.ackDurably();
    this.#finish(HANDLED);
    return confirmed;
  }

  nack(setback: Setback): Promise<void> {
    const confirmed = this.delivery.nack(setback);
    this.#finish({ ok: false, error: new Error(setback.error) });
    return confirmed;
  }

  /** Takes it back from the application, at no cost in attempts. */
  giveBack(reason: HoldMQError): void {
    this.delivery.giveBack();
    this.#finish({ ok: false, error: reason });
  }

  onAbort(_delivery: Delivery, reason: HoldMQError): void {
    // Out of the engine's stack, since what follows settles deliveries and takes new ones.
    queueMicrotask(() => this.#done || this.owner.onAbort(this, reason));
  }

  #finish(outcome: ConsumeOutcome): void {
    if (this.#done) return;
    this.#done = true;
    this.owner.hooks?.afterConsume(this.#hooked!, outcome);
    this.owner.onDone(this);
  }
}
