import { hostname } from 'node:os';
import { HoldMQError, quote } from '../../protocol/errors';
import { normalizeFilter, sameFilter } from '../../protocol/filter/filter';
import type { Filter, FilterInput, GroupSpec, JoinGroupRequestInput } from '../../protocol/generated/wire';
import { checkReadableTopic } from '../../protocol/names';
import { TIMING } from '../../protocol/timing';
import { finishesWithin, type Clock, type Timer } from '../../runtime/clock';
import { deferred } from '../../runtime/deferred';
import type { Cluster } from '../cluster/cluster';
import type { AckBatcher } from './ack-batcher';
import { BrokerLinks } from './broker-links';
import { BufferBudget } from './buffer-budget';
import { resolveConsumerSettings, type ConsumerOptions, type ConsumerSettings } from './consumer-settings';
import type { Delivery, Demand } from './delivery';
import { Membership } from './membership';
import { notYet } from './owned-queue';
import { ReadyQueues } from './ready-queues';
import { TopicSubscription, type GroupView, type SubscriptionHost } from './topic-subscription';
import { Warnings } from './warnings';

/** After the drain timeout, `close` waits this much longer for the last acks. */
const COMMIT_GRACE_MS = 3000;
const RECENT_MS = 5 * 60_000;

export interface EngineListener {
  /** `take` may have something. Take until it gives nothing or you are full, and take again when you have room. */
  onReady(): void;
  /** `waiting` has changed. */
  onWaiting?(reason: HoldMQError | undefined): void;
  /** Trouble that the engine deals with by itself, and has logged. */
  onWarning?(error: HoldMQError): void;
}

/**
 * One member of a consumer group: it owns its share of the queues and keeps their messages ready. It runs no handlers.
 * Whoever uses it takes deliveries when it has room for them, and settles each.
 */
export class ConsumerEngine {
  readonly settings: ConsumerSettings;
  readonly memberId: string;
  /** Why a topic delivers nothing for now: a pause, another filter in force, brokers that are away. */
  waiting: HoldMQError | undefined;
  readonly #clock: Clock;
  readonly #host: SubscriptionHost;
  readonly #ready: ReadyQueues;
  readonly #warnings: Warnings;
  readonly #filters = new Map<string, Filter>();
  readonly #topics = new Map<string, TopicSubscription>();
  readonly #links: BrokerLinks;
  readonly #pendingAcks = new Set<AckBatcher>();
  readonly #joined = deferred();
  readonly #drained = deferred();
  #phase: 'new' | 'starting' | 'running' = 'new';
  #mode: GroupView['mode'] = 'taking';
  #group: GroupSpec | undefined;
  #membership: Membership | undefined;
  #membershipError: HoldMQError | undefined;
  #announced = '';
  #rebalances: { readonly topic: string; readonly atMs: number }[] = [];
  #heartbeat: Timer | undefined;
  #reconcileScheduled = false;
  #closing: Promise<void> | undefined;

  constructor(
    private readonly cluster: Cluster,
    options: ConsumerOptions,
    private readonly listener: EngineListener,
  ) {
    const { environment } = cluster;
    const settings = (this.settings = resolveConsumerSettings(options, environment.clock.nowMs()));
    this.memberId = environment.random.id();
    this.#clock = environment.clock;
    this.#ready = new ReadyQueues(environment.clock, () => listener.onReady());
    this.#warnings = new Warnings(settings.group, environment, (error) => listener.onWarning?.(error));
    const warn = (error: HoldMQError): void => this.#warnings.warn(error);
    this.#links = new BrokerLinks(cluster, settings.consumerTimeoutMillisWhenSuspend, warn);
    this.#joined.promise.catch(() => undefined);
    this.#host = {
      cluster,
      settings,
      memberId: this.memberId,
      budget: new BufferBudget(settings.bufferBytes, settings.bufferBytesPerQueue, () => this.#turnOver()),
      links: this.#links,
      warn,
      onGroup: (group) => this.#learn(group),
      onChange: () => this.#changed(),
      onReady: (queue) => this.#ready.add(queue),
      onAcks: (acks, pending) => {
        if (pending) this.#pendingAcks.add(acks);
        else if (this.#pendingAcks.delete(acks) && this.#mode === 'closing') this.#changed();
      },
    };
  }

  /** Undefined only if every queue of its share has been pulled to its end. A broker that is away is not empty. */
  get behind(): HoldMQError | undefined {
    if (this.#phase !== 'running') return this.waiting ?? notYet('The consumer has not joined its group yet.');
    return [...this.#topics.values()].map(({ behind }) => behind).find(Boolean);
  }

  /** Before or after `start`. Throws `INVALID_NAME`, `INVALID_FILTER`, or `CONFLICT` for a second filter on a topic. */
  subscribe(topic: string, given?: FilterInput | null): void {
    const filter = normalizeFilter(given);
    const known = this.#filters.get(checkReadableTopic(topic));
    if (known && !sameFilter(known, filter)) {
      const problem = `This consumer already subscribes to ${quote(topic)} with another filter.`;
      throw new HoldMQError('CONFLICT', problem, `Join the two in one filter, as in 'a || b'.`);
    }
    this.#filters.set(topic, filter);
    this.#changed();
  }

  /**
   * Resolves once the group subscribes to every topic and this is a member, so the start position is fixed. It waits
   * for a cluster that is not up yet, and rejects for what waiting cannot mend, such as a missing topic or right.
   * `close` the engine in either case.
   */
  start(): Promise<void> {
    if (this.#phase === 'new' && this.#mode !== 'closing') {
      this.#phase = 'starting';
      this.#heartbeat = this.#clock.every(TIMING.heartbeatMs, () => this.#beat());
      this.#changed();
    }
    return this.#joined.promise;
  }

  /** What is ready now, perhaps nothing. It never waits, and costs nothing for the messages that it leaves. */
  take(demand: Demand): Delivery[] {
    return this.#ready.take(demand);
  }

  /** With `false` it stays a member, but hands each queue to the others as soon as its deliveries are settled. */
  setTaking(taking: boolean): void {
    // Nobody could take over from a broadcast instance without a name, and its cursors would end with its leases.
    const alone = this.settings.broadcast && !this.settings.instanceName;
    const mode = taking || alone ? 'taking' : 'idle';
    if (this.#mode === 'closing' || this.#mode === mode) return;
    this.#mode = mode;
    this.#changed();
  }

  /** Replaces the `bufferBytes` setting, for engines that share one allowance. */
  resizeBuffer(bytes: number): void {
    this.#host.budget.resize(bytes);
  }

  /** Resolves once the acks so far are on disk. It waits for as long as a broker is away. */
  async committed(): Promise<void> {
    await Promise.all([...this.#pendingAcks].map((acks) => acks.confirmed()));
  }

  /**
   * Gives out nothing more, waits for open deliveries up to the drain timeout, commits, and leaves the group. It
   * rejects if some acks could not be committed: those messages will be delivered again.
   */
  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  async #close(): Promise<void> {
    this.#mode = 'closing';
    this.#joined.reject(new HoldMQError('CLOSED', 'The consumer was closed.', 'Make a new one.'));
    for (const topic of this.#topics.values()) topic.enrolment.stop();
    this.#reconcile();
    await finishesWithin(this.#clock, this.settings.drainTimeoutMs + COMMIT_GRACE_MS, this.#drained.promise);
    const unconfirmed = [...this.#pendingAcks].reduce((sum, acks) => sum + acks.unconfirmed, 0);
    const { trouble } = this.#links;
    this.#heartbeat?.cancel();
    for (const topic of this.#topics.values()) topic.stop();
    this.#links.close();
    await this.#membership?.leave();
    if (unconfirmed === 0) return;
    const problem = `${unconfirmed} acks were not confirmed before the consumer closed. ${trouble?.problem ?? ''}`;
    throw new HoldMQError('UNAVAILABLE', problem.trim(), 'Those messages may be delivered again.');
  }

  #learn(group: GroupSpec | null): void {
    if (group && !(this.#group?.id === group.id && this.#group.version > group.version)) this.#group = group;
    this.#changed();
  }

  #changed(): void {
    if (this.#reconcileScheduled || this.#phase === 'new') return;
    this.#reconcileScheduled = true;
    queueMicrotask(() => {
      this.#reconcileScheduled = false;
      this.#reconcile();
    });
  }

  /** Brings everything in line with the latest news. It may be run at any time. */
  #reconcile(): void {
    if (this.#mode !== 'closing') this.#open();
    const topics = [...this.#topics.values()];
    const view = { group: this.#group, members: this.#membership?.members, mode: this.#mode };
    for (const topic of topics) {
      if (!topic.reconcile(view)) continue;
      topic.metrics.counts.rebalances++;
      this.#rebalances.push({ topic: topic.topic, atMs: this.#clock.monotonicMs() });
    }
    const wishes = this.#wishes().map(({ topic }) => topic);
    if (this.#announced !== wishes.join()) this.#membership?.speak();
    this.#announced = wishes.join();

    if (this.#mode !== 'closing') this.#setWaiting(topics.find(({ waiting }) => waiting)?.waiting);
    else if (this.#pendingAcks.size === 0 && topics.every(({ queues }) => queues.size === 0)) this.#drained.resolve();
  }

  /** Starts what is not yet running. */
  #open(): void {
    for (const [topic, filter] of this.#filters) {
      if (!this.#topics.has(topic)) this.#topics.set(topic, new TopicSubscription(topic, filter, this.#host));
    }
    if (this.#membership || !this.#group) return;
    this.#membership = new Membership(this.cluster, {
      report: () => this.#report(),
      onChange: ({ group }) => {
        this.#membershipError = undefined;
        this.#learn(group);
      },
      onError: (error) => {
        this.#membershipError = error;
        if (error.code === 'GROUP_NOT_FOUND') for (const topic of this.#topics.values()) topic.enrolment.ensure();
        else if (error.code !== 'STOPPING') this.#warnings.warn(error);
        this.#changed();
      },
    });
  }

  #setWaiting(topicTrouble: HoldMQError | undefined): void {
    const joined = this.#membership?.members && [...this.#topics.values()].every(({ enrolled }) => enrolled);
    const reason = topicTrouble ?? (joined ? this.#links.outage : this.#membershipError);
    if (this.#phase === 'starting' && joined) {
      this.#phase = 'running';
      this.#joined.resolve();
    }
    if (this.#phase === 'starting' && reason && !reason.retryable) this.#joined.reject(reason);
    else if (reason) this.#warnings.warn(reason);
    if (reason?.message === this.waiting?.message) return;
    this.waiting = reason;
    this.listener.onWaiting?.(reason);
  }

  #wishes(): { topic: string; filter: Filter }[] {
    const wanted = this.#mode === 'taking' ? [...this.#topics.values()].filter(({ enrolled }) => enrolled) : [];
    return wanted.map(({ topic, filter }) => ({ topic, filter }));
  }

  #report(): JoinGroupRequestInput {
    const load = { bufferedMessages: 0, bufferedBytes: 0, running: 0, pausedQueues: 0 };
    for (const { load: ofTopic } of this.#topics.values()) {
      for (const key of Object.keys(load) as (keyof typeof load)[]) load[key] += ofTopic[key];
    }
    const { group, instanceName = `${hostname()}:${process.pid}` } = this.settings;
    const member = { id: this.memberId, label: instanceName, subscriptions: this.#wishes() };
    // One join or leave changes the share of every topic, so the topics' counts are not added up.
    const rebalances = new Map<string, number>();
    for (const { topic } of this.#rebalances) rebalances.set(topic, 1 + (rebalances.get(topic) ?? 0));
    return { group, member, load: { ...load, recentRebalances: Math.max(0, ...rebalances.values()) } };
  }

  #beat(): void {
    const sinceMs = this.#clock.monotonicMs() - RECENT_MS;
    this.#rebalances = this.#rebalances.filter(({ atMs }) => atMs > sinceMs);
    this.#membership?.speak();
    const topics = [...this.#topics.values()];
    for (const topic of topics) topic.metrics.report(topic.load);
    this.#links.review(new Set(topics.flatMap(({ route }) => route?.brokers.map(({ name }) => name) ?? [])));
    this.#changed();
  }

  #turnOver(): void {
    for (const { queues } of this.#topics.values()) {
      for (const { deliveries } of queues.values()) {
        // A settled message, too, would keep its whole frame in memory.
        deliveries.buffer.sweep();
        for (const entry of deliveries.buffer.values()) entry.onTurnover();
      }
    }
  }
}
