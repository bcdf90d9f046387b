import { errorFromWire, HoldMQError, quote } from '../protocol/errors';
import type * as wire from '../protocol/generated/wire';
import { BROKER_SERVICE } from '../protocol/services';
import { TIMING } from '../protocol/timing';
import type { Clock, Timer } from '../runtime/clock';
import { PersistentStream } from '../runtime/rpc/persistent-stream';
import type { Cluster } from './cluster/cluster';

/** Keeps a frame under the broker's limit even if each request has the longest filter or error text. */
const REQUESTS_PER_FRAME = 256;
/** A join can have eight filters. */
const REQUESTS_PER_JOIN = 8;

/** Called once, and never from within the call that made the request. */
export type OnAnswer<Answer> = (answer: Answer | HoldMQError) => void;

export interface ConsumeStreamListener {
  onOpen?(): void;
  /** The stream is lost. Next, every request that it had not answered fails with this error. */
  onClose?(error: HoldMQError): void;
  onEvent?(event: wire.SessionEvent): void;
  /** The broker heard the stream after this monotonic time. */
  onHeard?(sinceMs: number): void;
}

type Frame = Required<Pick<wire.ConsumeRequestInput, 'pulls' | 'cancelledPulls' | 'ping'>>;

interface Pending {
  readonly onAnswer: OnAnswer<never>;
  readonly deadlineMs: number;
}

/**
 * All of one reader's requests to one broker. They leave in one frame per turn of the event loop. The stream is
 * dialled again whenever it closes or falls silent, and requests made meanwhile go with the next.
 */
export class ConsumeStream {
  readonly #stream: PersistentStream<wire.ConsumeRequestInput, wire.ConsumeResponse>;
  readonly #clock: Clock;
  readonly #heartbeat: Timer;
  readonly #stopFollowing: () => void;
  #pending = new Map<number, Pending>();
  #frames: Frame[] = [];
  #requestsInFrame = 0;
  #flushScheduled = false;
  #lastRequestId = 0;
  #heardAtMs = 0;
  /** Heartbeats since the broker was last heard. Time in which this process did not run is not held against it. */
  #unansweredBeats = 0;
  #answered = false;
  #goingAway = false;
  #closed = false;

  constructor(
    cluster: Cluster,
    private readonly broker: string,
    private readonly pullTimeoutMs: number,
    private readonly listener: ConsumeStreamListener = {},
  ) {
    this.#clock = cluster.environment.clock;
    this.#stream = new PersistentStream<wire.ConsumeRequestInput, wire.ConsumeResponse>(
      () => cluster.brokers.channel(broker),
      BROKER_SERVICE.Consume,
      {
        onOpen: () => this.#opened(),
        onFrame: (frame) => this.#received(frame),
        onClose: (error) => this.#lost(error ?? this.#trouble('UNAVAILABLE', 'ended the stream')),
      },
      cluster.environment,
    );
    this.#stopFollowing = cluster.brokers.onRenewed(broker, () => this.#renewed());
    this.#heartbeat = this.#clock.every(TIMING.heartbeatMs, () => this.#beat());
    queueMicrotask(() => this.#closed || this.open || this.#stream.dial());
  }

  /** False between streams. */
  get open(): boolean {
    return this.#stream.current !== undefined;
  }

  /** The broker's last word was that it is stopping, and keeps the sessions for when it is back. */
  get goingAway(): boolean {
    return this.#goingAway;
  }

  /** A read by offset. It sets and returns the request's id. */
  pull(request: wire.PullRequestInput, onAnswer: OnAnswer<wire.PullResponse>): number {
    // Ids are 32 bits on the wire.
    this.#lastRequestId = (this.#lastRequestId % 0x3fffffff) + 1;
    request.requestId = this.#lastRequestId;
    this.#frame().pulls.push(request);
    this.#pending.set(request.requestId, { onAnswer, deadlineMs: this.#clock.monotonicMs() + this.pullTimeoutMs });
    return request.requestId;
  }

  /** Sends at once, on the stream that is open. The answers come to `onEvent`. */
  sendForSessions(requests: readonly wire.SessionRequestInput[]): void {
    let sessions: wire.SessionRequestInput[] = [];
    let weight = 0;
    for (const request of requests) {
      sessions.push(request);
      weight += 1 + (request.settlements?.length ?? 0) + (request.join ? REQUESTS_PER_JOIN : 0);
      if (weight < REQUESTS_PER_FRAME && request !== requests.at(-1)) continue;
      this.#stream.current?.send({ sessions });
      sessions = [];
      weight = 0;
    }
  }

  /** The pull will not be answered. */
  cancelPull(requestId: number): void {
    if (this.#pending.delete(requestId)) this.#frame().cancelledPulls.push(requestId);
  }

  /** Fails the unanswered requests, and any later ones, with `CLOSED`. */
  close(): void {
    this.#closed = true;
    this.#heartbeat.cancel();
    this.#stopFollowing();
    this.#stream.stop();
    this.#scheduleFlush();
  }

  /** The frame that the next request goes in. */
  #frame(): Frame {
    if (this.#frames.length === 0 || this.#requestsInFrame === REQUESTS_PER_FRAME) {
      this.#frames.push({ pulls: [], cancelledPulls: [], ping: 0 });
      this.#requestsInFrame = 0;
    }
    this.#requestsInFrame++;
    this.#scheduleFlush();
    return this.#frames.at(-1)!;
  }

  #scheduleFlush(): void {
    if (this.#flushScheduled) return;
    this.#flushScheduled = true;
    this.#clock.atTurnEnd(() => this.#flush());
  }

  #flush(): void {
    this.#flushScheduled = false;
    const stream = this.#stream.current;
    if (stream) for (const frame of this.#frames.splice(0)) stream.send(frame);
    else if (this.#closed) this.#fail(this.#takePending(), new HoldMQError('CLOSED', 'The consumer was closed.', ''));
  }

  #opened(): void {
    this.#answered = false;
    this.#unansweredBeats = 0;
    this.#heardAtMs = this.#clock.monotonicMs();
    this.#ping();
    this.listener.onOpen?.();
  }

  /** A ping is the time at which it was made, plus one so that it is never 0. */
  #ping(): void {
    this.#frame().ping = Math.floor(this.#clock.monotonicMs()) + 1;
  }

  #received(frame: wire.ConsumeResponse): void {
    this.#goingAway = frame.goingAway || (this.#goingAway && this.#answered);
    this.#answered = true;
    for (const pull of frame.pulls) this.#answer(pull.requestId, pull);
    for (const outcome of frame.outcomes) {
      this.#answer(outcome.requestId, outcome.error ? errorFromWire(outcome.error) : outcome);
    }
    for (const event of frame.events) this.listener.onEvent?.(event);
    if (frame.pong === 0) return;
    this.#unansweredBeats = 0;
    this.#heardAtMs = Math.max(this.#heardAtMs, frame.pong - 1);
    this.listener.onHeard?.(frame.pong - 1);
  }

  #answer(requestId: number, answer: object): void {
    const pending = this.#pending.get(requestId);
    this.#pending.delete(requestId);
    pending?.onAnswer(answer as never);
  }

  #beat(): void {
    const nowMs = this.#clock.monotonicMs();
    if (!this.open) return;
    if (++this.#unansweredBeats * TIMING.heartbeatMs >= TIMING.silenceMs) {
      return this.#redial(this.#trouble('TIMEOUT', 'has fallen silent'));
    }
    this.#ping();
    for (const [requestId, { onAnswer, deadlineMs }] of this.#pending) {
      if (deadlineMs > nowMs) continue;
      this.cancelPull(requestId);
      onAnswer(this.#trouble('TIMEOUT', 'did not answer a pull in time'));
    }
  }

  /** A stream that found the restarted broker before namesrv told of it is left alone. */
  #renewed(): void {
    if (!this.open) this.#stream.dial();
    else if (!this.#answered || this.#goingAway) this.#redial(this.#trouble('UNAVAILABLE', 'has restarted'));
    else this.#probe();
  }

  /** The stream may lead to a pod that is gone without a word, which would take long to notice. */
  #probe(): void {
    const askedAtMs = Math.floor(this.#clock.monotonicMs());
    this.#ping();
    const check = this.#clock.every(TIMING.resumeAfterCloseMs, () => {
      check.cancel();
      if (this.open && this.#heardAtMs < askedAtMs) this.#redial(this.#trouble('UNAVAILABLE', 'has moved'));
    });
  }

  #redial(reason: HoldMQError): void {
    this.#stream.stop();
    this.#lost(reason);
    if (!this.#closed) this.#stream.dial();
  }

  #lost(error: HoldMQError): void {
    const pending = this.#takePending();
    this.listener.onClose?.(error);
    this.#fail(pending, error);
  }

  #takePending(): Iterable<Pending> {
    const pending = this.#pending;
    this.#pending = new Map();
    this.#frames = [];
    return pending.values();
  }

  #fail(requests: Iterable<Pending>, error: HoldMQError): void {
    for (const { onAnswer } of requests) onAnswer(error);
  }

  #trouble(code: 'TIMEOUT' | 'UNAVAILABLE', what: string): HoldMQError {
    return new HoldMQError(code, `Broker ${quote(this.broker)} ${what}.`, 'See: holdmq cluster status');
  }
}
