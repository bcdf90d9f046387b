import type { HoldMQError } from '../../protocol/errors';
import type { JoinInput, SessionRequestInput } from '../../protocol/generated/wire';
import { backoffMs } from '../../runtime/backoff';
import type { Cluster } from '../cluster/cluster';
import { BrokerSession, type SessionHost } from './broker-session';
import type { TopicMetrics } from './consumer-metrics';
import type { ConsumerSettings } from './consumer-settings';
import { BufferCounts } from './process-queue';
import { ReadAhead } from './read-ahead';
import { ReadyMessages } from './ready-messages';
import { SessionLink } from './session-link';
import { Workers } from './workers';

export interface SessionDriverListener {
  /** A session has joined, been refused or finished. It is also called for lesser changes. */
  onChange(session: BrokerSession): void;
  /** Tells the user of something that the consumer deals with by itself. Returns the error as it was told. */
  warn(error: HoldMQError): HoldMQError;
}

/**
 * Runs one consumer's sessions. It gives them their clock and their streams, passes their ready messages to the workers,
 * and at the end of each turn of the event loop shares out what the consumer has room for and sends what they have to say.
 */
export class SessionDriver {
  readonly readAhead: ReadAhead;
  readonly workers: Workers;
  readonly #buffered = new BufferCounts();
  readonly #ready: ReadyMessages;
  /** By broker. */
  readonly #links = new Map<string, SessionLink>();
  readonly #withOutput = new Set<BrokerSession>();
  readonly #notPulling = new Set<BrokerSession>();
  readonly #readingAhead = new Set<BrokerSession>();
  /** The sessions whose brokers have more for them. */
  readonly #behind = new Set<BrokerSession>();
  #lastSessionId = 0;
  #receivedBytes = 0;
  #flushIsDue = false;

  constructor(
    private readonly cluster: Cluster,
    private readonly settings: ConsumerSettings,
    private readonly memberId: string,
    private readonly listener: SessionDriverListener,
  ) {
    this.readAhead = new ReadAhead(this.#buffered, settings.bufferBytes);
    this.#ready = new ReadyMessages(
      (session, nowMs) => session.isActive && nowMs < this.#links.get(session.broker)!.trustedUntilMs,
    );
    this.workers = new Workers(this.#ready, this.readAhead, cluster.environment.clock, () => this.flushSoon());
  }

  get sessions(): BrokerSession[] {
    return [...this.#links.values()].flatMap(({ sessions }) => [...sessions.values()]);
  }

  /** Why some broker cannot be reached. */
  get trouble(): HoldMQError | undefined {
    return [...this.#links.values()].find((link) => link.trouble)?.trouble;
  }

  /** The same, if none of those that are needed can. */
  get outage(): HoldMQError | undefined {
    const needed = [...this.#links.values()].filter(({ sessions }) => sessions.size > 0);
    return needed.every(({ trouble, stream }) => trouble && !stream.goingAway) ? needed[0]?.trouble : undefined;
  }

  troubleWith(broker: string): HoldMQError | undefined {
    return this.#links.get(broker)?.trouble;
  }

  open(topic: string, broker: string, metrics: TopicMetrics, describeJoin: () => JoinInput): BrokerSession {
    const link = this.#linkTo(broker);
    const host = this.#hostFor(link, metrics, describeJoin);
    const { memberId, settings } = this;
    const id = ++this.#lastSessionId;
    const session = new BrokerSession(id, topic, broker, memberId, settings, metrics.counts, this.#buffered, host);
    link.sessions.set(id, session);
    return session;
  }

  /** For a session that is done, or whose consumer has closed. */
  remove(session: BrokerSession, reason: HoldMQError): void {
    this.#links.get(session.broker)?.sessions.delete(session.id);
    session.close(reason);
  }

  /** Warns of the brokers that are away, and lets go of those that no route has any more. */
  reviewLinks(routed: ReadonlySet<string>): void {
    for (const [name, link] of this.#links) {
      if (routed.has(name) && link.trouble && !link.stream.goingAway) this.listener.warn(link.trouble);
      if (!routed.has(name) && link.sessions.size === 0 && this.#links.delete(name)) link.close();
    }
  }

  close(): void {
    for (const link of this.#links.values()) link.close();
  }

  flushSoon(): void {
    if (this.#flushIsDue) return;
    this.#flushIsDue = true;
    this.cluster.environment.clock.atTurnEnd(this.#flush);
  }

  readonly #flush = (): void => {
    this.workers.review();
    this.#flushIsDue = false;
    const nowMs = this.cluster.environment.clock.monotonicMs();
    let roundTripMs = 0;
    for (const link of this.#links.values()) if (!link.trouble) roundTripMs = Math.max(roundTripMs, link.roundTripMs);
    const budget = this.readAhead.budget(nowMs, roundTripMs);
    if (budget.messages > 0) for (const session of this.#notPulling) this.#withOutput.add(session);
    if (budget.idle) for (const session of this.#readingAhead) this.#withOutput.add(session);

    const sessions = [...this.#withOutput];
    const sharers = Math.max(1, this.#behind.size);
    const requests = new Map<SessionLink, SessionRequestInput[]>();
    this.#withOutput.clear();
    for (const session of sessions) {
      const link = this.#links.get(session.broker);
      if (!link?.stream.open || !link.sessions.has(session.id)) continue;
      const request = session.drain(nowMs, budget, sharers);
      if (request && !requests.get(link)?.push(request)) requests.set(link, [request]);
    }
    for (const [link, list] of requests) link.stream.sendForSessions(list);
  };

  #linkTo(broker: string): SessionLink {
    const link =
      this.#links.get(broker) ??
      new SessionLink(this.cluster, broker, this.settings, {
        onOpen: ({ sessions }) => sessions.forEach((session) => this.#onOutput(session)),
        onTrusted: ({ sessions }) => sessions.forEach((session) => session.offerReady()),
        onFenced: (reason) => this.listener.warn(reason),
      });
    this.#links.set(broker, link);
    return link;
  }

  #hostFor(link: SessionLink, metrics: TopicMetrics, describeJoin: () => JoinInput): SessionHost {
    return {
      describeJoin,
      isFull: () => this.readAhead.isFull,
      backoffMs: (failures) => backoffMs(this.cluster.environment.random, failures),
      onOutput: (session) => this.#onOutput(session),
      ringBy: (atMs) => link.alarm.ringBy(atMs),
      onReady: (session, queue) => {
        this.#ready.add(session, queue);
        if (this.#ready.mayHaveAny) this.workers.offerSoon();
      },
      onIsolated: (session, entry) => this.#ready.addIsolated({ session, entry }),
      onChange: (session) => this.#onChange(session),
      onReceived: (sizeBytes) => this.#onReceived(sizeBytes),
      onRecalled: () => this.readAhead.onRecalled(),
      onPulled: (durationMs) => metrics.pulled(durationMs),
      warn: (error) => this.listener.warn(error),
    };
  }

  #onOutput(session: BrokerSession): void {
    this.#withOutput.add(session);
    this.flushSoon();
  }

  #onChange(session: BrokerSession): void {
    const keepIf = (set: Set<BrokerSession>, belongs: boolean): unknown =>
      belongs ? set.add(session) : set.delete(session);
    keepIf(this.#notPulling, session.pullState === 'none');
    keepIf(this.#readingAhead, session.pullState === 'reading-ahead');
    keepIf(this.#behind, session.isActive && !session.caughtUp);
    this.listener.onChange(session);
  }

  /** Each time that as much has been received as fits in the buffer, what lingers there is made to stand alone. */
  #onReceived(sizeBytes: number): void {
    this.#receivedBytes += sizeBytes;
    if (this.#receivedBytes < this.readAhead.limitBytes) return;
    this.#receivedBytes = 0;
    for (const queue of this.sessions.flatMap(({ buffer }) => [...buffer.queues])) {
      // A settled message, too, would keep its whole frame in memory.
      queue.sweep();
      for (const entry of queue.values()) entry.onTurnover();
    }
  }
}
