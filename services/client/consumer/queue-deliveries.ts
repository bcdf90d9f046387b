import { HoldMQError } from '../../protocol/errors';
import type { Grant, MessageRun, Notice, Outcome } from '../../protocol/generated/wire';
import { LIMITS } from '../../protocol/limits';
import { deferred } from '../../runtime/deferred';
import type { ConsumeStream } from '../consume-stream';
import type { MessageQueue } from '../received-message';
import type { AckBatcher } from './ack-batcher';
import { Alarm } from './alarm';
import { BufferedMessage } from './buffered-message';
import { Delivery, type Demand, type Setback, type Settler } from './delivery';
import { ProcessQueue } from './process-queue';
import type { QueueContext } from './queue-context';
import type { QueueLease } from './queue-lease';

const NACK_AGAIN_AFTER_MS = 100;

/** What is left of one `take`, as it goes from queue to queue. */
export interface Appetite {
  readonly taken: Delivery[];
  readonly demand: Demand;
  readonly deadlineMs: number;
  bytesLeft: number;
}

export interface DeliveriesListener {
  /** A message has left the buffer, stopped running or become ready. */
  onChange(): void;
  onLeaseLost(reason: HoldMQError): void;
}

interface Broker {
  readonly stream: Pick<ConsumeStream, 'nack'>;
  readonly lease: Pick<QueueLease, 'grant' | 'live'>;
  readonly acks: Pick<AckBatcher, 'add' | 'confirmed'>;
}

const timedOut = (): HoldMQError =>
  new HoldMQError('HANDLER_TIMEOUT', 'The handler ran out of time.', 'Extend its time, or raise the timeout.');

const settledElsewhere = (): HoldMQError =>
  new HoldMQError('CONFLICT', 'The message was settled by another client or an operator.', 'Stop working on it.');

/** The attempts at one queue's messages: handing them out, timing them, and what follows from each outcome. */
export class QueueDeliveries implements Settler {
  readonly buffer = new ProcessQueue<BufferedMessage>();
  #unconfirmedNacks = 0;
  /** Retries that earlier owners left, until their messages are pulled. */
  readonly #inherited = new Map<number, { readonly attempts: number; readonly dueAtMs: number }>();
  readonly #alarm: Alarm;

  constructor(
    private readonly queue: MessageQueue,
    private readonly broker: Broker,
    private readonly listener: DeliveriesListener,
    private readonly context: QueueContext,
  ) {
    this.#alarm = new Alarm(context.environment.clock, () => this.#ring());
  }

  /** Whether no handler is running and the broker knows of every failure. */
  get quiet(): boolean {
    return this.buffer.running === 0 && this.#unconfirmedNacks === 0;
  }

  /** After a reclaim, it catches up on what was settled from outside while the stream was away. */
  onGrant({ floor, retries }: Grant): void {
    for (const { offset, attempts, waitMs } of retries) {
      const entry = this.buffer.get(offset);
      if (entry) this.#failedElsewhere(entry, attempts, waitMs);
      else this.#inherited.set(offset, { attempts, dueAtMs: this.#nowMs() + waitMs });
    }
    for (const entry of this.buffer.values()) if (entry.offset < floor) this.#settledElsewhere(entry);
  }

  add(runs: readonly MessageRun[]): void {
    const { settings, budget, metrics } = this.context;
    const { topic, broker, queueId } = this.queue;
    for (const run of runs) {
      const origin = { topic, broker, queueId, storedAtMs: run.storedAtMs, failure: run.failure };
      let offset = run.firstOffset;
      for (const bytes of run.messages) {
        const entry = new BufferedMessage(bytes, origin, offset++, settings.orderly);
        this.buffer.add(entry);
        budget.use(entry.sizeBytes);
        const retry = this.#inherited.size > 0 ? this.#inherited.get(entry.offset) : undefined;
        if (!retry) continue;
        this.#inherited.delete(entry.offset);
        this.#retryInPlace(entry, retry.attempts, retry.dueAtMs);
      }
      metrics.counts.received += run.messages.length;
    }
  }

  take(appetite: Appetite): void {
    const { taken, demand, deadlineMs } = appetite;
    let entry = this.buffer.next();
    while (entry && taken.length < demand.maxMessages) {
      appetite.bytesLeft -= entry.sizeBytes;
      if (appetite.bytesLeft < 0 && taken.length > 0) break;
      this.buffer.start(entry);
      const inPlace = entry.key !== '' || this.context.settings.broadcast;
      taken.push((entry.delivery = new Delivery(this, entry, this.broker.lease.grant!, inPlace, demand, deadlineMs)));
      entry = (demand.batch ? this.buffer.follower(entry) : undefined) ?? this.buffer.next();
    }
    this.#alarm.ringBy(deadlineMs);
  }

  ack(delivery: Delivery): void {
    const entry = this.#close(delivery);
    this.broker.acks.add(entry.offset);
    this.context.metrics.counts.acks++;
    this.#remove(entry);
    this.listener.onChange();
  }

  acksConfirmed(): Promise<void> {
    return this.broker.acks.confirmed();
  }

  nack(delivery: Delivery, { error, delayMs, deadLetter }: Setback): Promise<void> {
    const confirmed = deferred();
    confirmed.promise.catch(() => undefined);
    if (delivery.abortReason) {
      // It was told to stop, so its failure says nothing about the message.
      confirmed.reject(delivery.abortReason);
      this.giveBack(delivery);
      return confirmed.promise;
    }
    const entry = this.#close(delivery);
    const { inPlace, lease, attempt } = delivery;
    const request = { leaseToken: lease.leaseToken, offset: entry.offset, attempt, delayMs, deadLetter, inPlace };
    entry.nack = { request: { ...request, error: error.slice(0, LIMITS.errorCharacters) }, confirmed };
    this.buffer.rest(entry);
    this.#unconfirmedNacks++;
    this.context.metrics.counts.failures++;
    this.#sendNack(entry);
    return confirmed.promise;
  }

  giveBack(delivery: Delivery): void {
    const entry = this.#close(delivery);
    if (entry.state !== 'gone') this.buffer.requeue(entry);
    this.listener.onChange();
  }

  extend(delivery: Delivery, timeoutMs: number): void {
    delivery.deadlineMs = this.#nowMs() + timeoutMs;
    if (delivery.entry.state !== 'gone') this.#alarm.ringBy(delivery.deadlineMs);
  }

  onNotice({ kind, offset, attempts, durationMs }: Notice): void {
    const entry = this.buffer.get(offset);
    if (!entry) return;
    if (kind === 'NOTICE_KIND_SETTLED') this.#settledElsewhere(entry);
    else if (kind === 'NOTICE_KIND_RETRY') this.#failedElsewhere(entry, attempts, durationMs);
    else if (kind === 'NOTICE_KIND_EXTENDED') entry.delivery?.extend(durationMs);
    this.listener.onChange();
  }

  /** Tells the running handlers to stop. They keep their messages until they settle them or time out. */
  abortAll(reason: HoldMQError): void {
    for (const { delivery } of this.buffer.values()) if (delivery) this.#abort(delivery, reason);
  }

  /** Forgets every message, for a lease that is over. */
  dropAll(reason: HoldMQError): void {
    this.#alarm.cancel();
    for (const entry of this.buffer.values()) {
      this.#takeNack(entry)?.reject(reason);
      this.#remove(entry);
      if (entry.delivery) this.#abort(entry.delivery, reason);
    }
  }

  #sendNack(entry: BufferedMessage): void {
    const { nack } = entry;
    if (!this.broker.lease.live) return this.#restUntil(entry, this.#nowMs() + NACK_AGAIN_AFTER_MS);
    entry.dueAtMs = undefined;
    this.broker.stream.nack({ ...nack!.request }, (answer) => {
      if (entry.nack !== nack) return;
      if (answer instanceof HoldMQError) this.#nackRefused(entry, answer);
      else this.#nackConfirmed(entry, answer);
    });
  }

  #nackConfirmed(entry: BufferedMessage, { retry }: Outcome): void {
    if (retry) this.#retryInPlace(entry, retry.attempts, this.#nowMs() + retry.waitMs);
    else this.#remove(entry);
    this.listener.onChange();
  }

  #nackRefused(entry: BufferedMessage, error: HoldMQError): void {
    if (error.code === 'LEASE_LOST' || error.code === 'CURSOR_RESET') return this.listener.onLeaseLost(error);
    if (this.broker.lease.live) this.context.warn(error);
    this.#restUntil(entry, this.#nowMs() + NACK_AGAIN_AFTER_MS);
  }

  #settledElsewhere(entry: BufferedMessage): void {
    this.#remove(entry);
    this.#cutShort(entry, settledElsewhere());
  }

  #failedElsewhere(entry: BufferedMessage, attempts: number, waitMs: number): void {
    if (attempts < entry.attempt) return;
    this.#retryInPlace(entry, attempts, this.#nowMs() + waitMs);
    this.#cutShort(entry, settledElsewhere());
  }

  #cutShort({ delivery }: BufferedMessage, reason: HoldMQError): void {
    if (!delivery) return;
    this.#close(delivery);
    this.#abort(delivery, reason);
  }

  #retryInPlace(entry: BufferedMessage, failedAttempts: number, dueAtMs: number): void {
    this.#takeNack(entry)?.resolve();
    entry.attempt = failedAttempts + 1;
    this.buffer.rest(entry);
    this.#restUntil(entry, dueAtMs);
  }

  #restUntil(entry: BufferedMessage, dueAtMs: number): void {
    entry.dueAtMs = dueAtMs;
    this.#alarm.ringBy(dueAtMs);
  }

  #ring(): void {
    const nowMs = this.#nowMs();
    let nextMs = Infinity;
    for (const entry of this.buffer.values()) {
      const { delivery } = entry;
      const atMs = delivery?.deadlineMs ?? (entry.state === 'resting' ? entry.dueAtMs : undefined) ?? Infinity;
      if (atMs > nowMs) nextMs = Math.min(nextMs, atMs);
      else if (delivery) this.#timeOut(delivery);
      else if (entry.nack) this.#sendNack(entry);
      else this.buffer.requeue(entry);
    }
    this.#alarm.ringBy(nextMs);
    this.listener.onChange();
  }

  #timeOut(delivery: Delivery): void {
    const reason = timedOut();
    this.context.metrics.counts.timeouts++;
    void this.nack(delivery, {
      error: `${reason.code}: ${reason.problem}`,
      delayMs: delivery.demand.timeoutRetryDelayMs,
    });
    this.#abort(delivery, reason);
  }

  #abort(delivery: Delivery, reason: HoldMQError): void {
    delivery.abortReason ??= reason;
    delivery.listener?.onAbort(delivery, reason);
  }

  #close(delivery: Delivery): BufferedMessage {
    delivery.open = false;
    delivery.entry.delivery = undefined;
    return delivery.entry;
  }

  #takeNack(entry: BufferedMessage): NonNullable<BufferedMessage['nack']>['confirmed'] | undefined {
    const { nack } = entry;
    if (nack) this.#unconfirmedNacks--;
    entry.nack = undefined;
    return nack?.confirmed;
  }

  #remove(entry: BufferedMessage): void {
    if (entry.state === 'gone') return;
    this.#takeNack(entry)?.resolve();
    this.buffer.remove(entry);
    this.context.budget.free(entry.sizeBytes);
  }

  #nowMs(): number {
    return this.context.environment.clock.monotonicMs();
  }
}
