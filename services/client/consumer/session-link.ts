import { HoldMQError, quote } from '../../protocol/errors';
import { TIMING } from '../../protocol/timing';
import { Alarm } from '../../runtime/alarm';
import type { Clock } from '../../runtime/clock';
import type { Cluster } from '../cluster/cluster';
import { ConsumeStream } from '../consume-stream';
import type { BrokerSession } from './broker-session';
import type { ConsumerSettings } from './consumer-settings';

export interface SessionLinkListener {
  /** A new stream has opened, on which the sessions have things to say. */
  onOpen(link: SessionLink): void;
  /** Handlers may start again. */
  onTrusted(link: SessionLink): void;
  /** The broker is out of touch. Returns the reason to give the handlers, which may name another cause. */
  onFenced(reason: HoldMQError): HoldMQError;
}

/** A consumer's stream to one broker, the clock of the sessions on it, and the fence around their messages. */
export class SessionLink {
  readonly stream: ConsumeStream;
  /** By their ids. */
  readonly sessions = new Map<number, BrokerSession>();
  /**
   * Handlers may start until this monotonic time, which is half a session timeout after the broker was last known to
   * have heard this member. So a handler that blocks the event loop has at least the other half.
   */
  trustedUntilMs = 0;
  /** Why the stream closed, until the broker is heard again. */
  trouble: HoldMQError | undefined;
  roundTripMs = 0;
  readonly alarm: Alarm;
  readonly #clock: Clock;
  /** When running handlers are aborted. Infinity if that has been done, or the broker was never heard. */
  #fenceAtMs = Infinity;

  constructor(
    cluster: Cluster,
    private readonly broker: string,
    private readonly settings: Pick<ConsumerSettings, 'sessionTimeoutMs' | 'consumerTimeoutMillisWhenSuspend'>,
    private readonly listener: SessionLinkListener,
  ) {
    const { clock } = cluster.environment;
    this.#clock = clock;
    this.alarm = new Alarm(clock, () => this.#ring());
    this.stream = new ConsumeStream(cluster, broker, settings.consumerTimeoutMillisWhenSuspend, {
      onOpen: () => listener.onOpen(this),
      onHeard: (sinceMs) => this.#heard(sinceMs),
      onClose: (error) => this.#lost(error),
      onEvent: (event) => this.sessions.get(event.sessionId)?.onEvent(event, clock.monotonicMs()),
    });
  }

  close(): void {
    this.alarm.cancel();
    this.stream.close();
  }

  #heard(sinceMs: number): void {
    const nowMs = this.#clock.monotonicMs();
    const lapsed = nowMs >= this.trustedUntilMs;
    this.trouble = undefined;
    this.roundTripMs = nowMs - sinceMs;
    this.trustedUntilMs = sinceMs + this.settings.sessionTimeoutMs / 2;
    this.#fenceAtMs = sinceMs + this.settings.sessionTimeoutMs;
    this.alarm.ringBy(this.#fenceAtMs);
    if (lapsed) this.listener.onTrusted(this);
  }

  #lost(error: HoldMQError): void {
    this.trouble = error;
    this.trustedUntilMs = 0;
    if (this.#fenceAtMs !== Infinity) {
      this.#fenceAtMs = Math.min(this.#fenceAtMs, this.#clock.monotonicMs() + TIMING.resumeAfterCloseMs);
      this.alarm.ringBy(this.#fenceAtMs);
    }
    for (const session of this.sessions.values()) session.onStreamLost();
  }

  #ring(): void {
    const nowMs = this.#clock.monotonicMs();
    if (nowMs >= this.#fenceAtMs) this.#fence();
    this.alarm.ringBy(this.#fenceAtMs);
    for (const session of this.sessions.values()) session.onAlarm(nowMs);
  }

  #fence(): void {
    this.#fenceAtMs = Infinity;
    if (this.stream.goingAway) return;
    const problem = `Broker ${quote(this.broker)} is out of touch, so its messages may have gone to another member.`;
    const cause = this.trouble?.message ?? 'See: holdmq cluster status';
    const reason = this.listener.onFenced(new HoldMQError('LEASE_LOST', problem, cause));
    for (const session of this.sessions.values()) session.onFenced(reason);
  }
}
