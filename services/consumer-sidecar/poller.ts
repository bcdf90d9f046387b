import { Alarm } from '../client/consumer/alarm';
import type { Demand } from '../client/consumer/delivery';
import { HoldMQError } from '../protocol/errors';
import { LIMITS, MIB } from '../protocol/limits';
import type { Clock } from '../runtime/clock';
import { deferred } from '../runtime/deferred';
import type { Attachment, AttachmentListener } from './attachment';
import type { Taker } from './feed';
import { sidecarStopping } from './feeds';
import type { Handout } from './handout';

/** How long after its last call an application still counts as taking messages. */
const LINGER_MS = 5000;
/** The same, for one that has messages to work on. */
const LINGER_WHILE_WORKING_MS = 60_000;
/** A first call waits at least this long for the queues, so that a short wait does not pass for an empty topic. */
const WARM_UP_MS = 1000;
/** With what goes around the messages, a reply stays under the 4 MiB that stock clients accept. */
const REPLY_BYTES = 3 * MIB;
const MAX_WAITING_CALLS = 20_000;

export interface Poll extends Pick<Demand, 'maxMessages' | 'timeoutMs' | 'timeoutRetryDelayMs'> {
  /** How long to wait for the first message. */
  readonly waitMs: number;
  /** When the answer must have been given, counted from now. */
  readonly timeLeftMs?: number;
  /** Registers what to do if the caller goes away. */
  readonly onCancel: (listener: () => void) => void;
}

/** An application that asks for messages call by call. It holds the group's queues for as long as it goes on asking. */
export class Poller {
  readonly #attachment: Attachment;
  /** Each ends a waiting call: with no messages, or with an error. */
  readonly #calls = new Set<(error?: unknown) => void>();
  readonly #alarm: Alarm;
  #activeAtMs: number;
  #warmAtMs = 0;
  #refusal: Error | undefined;

  constructor(
    attach: (listener: AttachmentListener) => Attachment,
    private readonly clock: Clock,
    /** It has neither calls nor unsettled messages, and has stopped lingering; or it can never work. */
    private readonly onSpent: () => void = () => undefined,
  ) {
    this.#activeAtMs = clock.monotonicMs();
    this.#alarm = new Alarm(clock, () => this.#checkIdle());
    this.#attachment = attach({ onRoom: () => this.#touch(), onStopping: () => this.#refuse(sidecarStopping()) });
    this.#attachment.feed.started.catch((error: Error) => {
      if (this.#refusal) return;
      for (const end of this.#calls) end(error);
      this.#refuse(error);
      onSpent();
    });
  }

  /** Why nothing is being delivered, if more than a quiet topic is the cause. */
  get waiting(): HoldMQError | undefined {
    return this.#attachment.feed.engine.waiting;
  }

  /** Rejects, from then on, if the subscription cannot be made or the sidecar is stopping. */
  async receive(poll: Poll): Promise<Handout[]> {
    if (this.#refusal) throw this.#refusal;
    if (this.#calls.size >= MAX_WAITING_CALLS) {
      throw new HoldMQError(
        'BUSY',
        `${MAX_WAITING_CALLS} calls are waiting for these messages.`,
        'Make fewer at once.',
      );
    }
    const attachment = this.#attachment;
    const nowMs = this.clock.monotonicMs();
    if (!attachment.taking) {
      this.#warmAtMs = nowMs + WARM_UP_MS;
      attachment.setTaking(true);
    }
    const { timeoutMs, timeoutRetryDelayMs, timeLeftMs = Infinity } = poll;
    const maxMessages = Math.min(poll.maxMessages, LIMITS.pullBatchSize);
    const demand = { maxMessages, maxBytes: REPLY_BYTES, timeoutMs, timeoutRetryDelayMs };
    return this.#wait(demand, Math.min(Math.max(poll.waitMs, this.#warmAtMs - nowMs), timeLeftMs), poll.onCancel);
  }

  /** Ends the waiting calls, gives back what is unsettled at no cost in attempts, and lets go of the queues. */
  close(): void {
    this.#refuse(new HoldMQError('CLOSED', 'The subscription was closed.', 'Subscribe again.'));
    this.#attachment.close();
  }

  #wait(demand: Demand, waitMs: number, onCancel: Poll['onCancel']): Promise<Handout[]> {
    const { feed } = this.#attachment;
    const { promise, resolve, reject } = deferred<Handout[]>();
    const end = (error?: unknown, handouts: Handout[] = []): void => {
      if (!this.#calls.delete(end)) return;
      taker.hungry = false;
      timer.cancel();
      feed.leaveLine(taker);
      this.#touch();
      if (error) reject(error);
      else resolve(handouts);
    };
    const taker: Taker & { hungry: boolean } = {
      hungry: true,
      serve: () => {
        const handouts = this.#attachment.take(demand);
        if (handouts.length > 0) end(undefined, handouts);
        return handouts.length > 0;
      },
    };
    const timer = this.clock.after(waitMs, end);
    this.#calls.add(end);
    feed.line(taker);
    onCancel(() => end());
    return promise;
  }

  #touch(): void {
    this.#activeAtMs = this.clock.monotonicMs();
    if (!this.#refusal) this.#alarm.ringBy(this.#activeAtMs + LINGER_MS);
  }

  #checkIdle(): void {
    if (this.#calls.size > 0) return;
    const working = this.#attachment.unsettled > 0;
    const idleAtMs = this.#activeAtMs + (working ? LINGER_WHILE_WORKING_MS : LINGER_MS);
    if (this.clock.monotonicMs() < idleAtMs) return this.#alarm.ringBy(idleAtMs);
    this.#attachment.setTaking(false);
    if (!working) this.onSpent();
  }

  #refuse(error: Error): void {
    this.#refusal ??= error;
    this.#alarm.cancel();
    for (const end of this.#calls) end();
  }
}
