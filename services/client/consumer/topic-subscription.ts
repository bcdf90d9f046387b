import { HoldMQError, quote, topicNotFound } from '../../protocol/errors';
import { sameFilter } from '../../protocol/filter/filter';
import type { AcquireInput, Filter, GroupSpec, Member, Subscription } from '../../protocol/generated/wire';
import type { Environment } from '../../runtime/environment';
import type { Cluster } from '../cluster/cluster';
import type { Route, TopicRoute } from '../cluster/route';
import type { MessageQueue } from '../received-message';
import type { BrokerLinks } from './broker-links';
import type { BufferBudget } from './buffer-budget';
import { TopicMetrics, type TopicLoad } from './consumer-metrics';
import type { ConsumerSettings } from './consumer-settings';
import { Enrolment } from './enrolment';
import { notYet, OwnedQueue, type OwnedQueueListener } from './owned-queue';
import type { QueueContext } from './queue-context';
import { filterConflict, queueName, queuesOf, shareOf, sharers } from './queue-shares';

/** The consumer, as its subscriptions see it. */
export interface SubscriptionHost extends Omit<OwnedQueueListener, 'onEnded'> {
  readonly cluster: Cluster;
  readonly settings: ConsumerSettings;
  readonly budget: BufferBudget;
  readonly memberId: string;
  readonly links: BrokerLinks;
  warn(error: HoldMQError): void;
  onGroup(group: GroupSpec): void;
  /** A route, an enrolment or the set of queues has changed. */
  onChange(): void;
}

/** All that decides which queues a member should own. */
export interface GroupView {
  readonly group: GroupSpec | undefined;
  readonly members: readonly Member[] | undefined;
  /** `idle` hands its queues over however long their handlers take; `closing` only waits for the drain timeout. */
  readonly mode: 'taking' | 'idle' | 'closing';
}

interface Share {
  /** All that it was worked out from, so that it is not worked out again for nothing. */
  readonly basis: string;
  readonly queues: ReadonlyMap<string, MessageQueue>;
}

/** Where a broadcast instance would start on each queue, should the broker have no cursor for it. */
interface Starts {
  readonly topicId: string;
  readonly generation: number;
  readonly byQueue: Map<string, { readonly startOffset: number; readonly runId: string }>;
}

/** One consumer's interest in one topic. It keeps the queues that it owns in step with its share. */
export class TopicSubscription implements QueueContext {
  readonly environment: Environment;
  readonly settings: ConsumerSettings;
  readonly budget: BufferBudget;
  readonly metrics: TopicMetrics;
  readonly enrolment: Enrolment;
  readonly queues = new Map<string, OwnedQueue>();
  pullBatchSize: number;
  paused = false;
  route: Route | undefined;
  /** Why this topic delivers nothing for now. */
  waiting: HoldMQError | undefined;
  #enrolmentError: HoldMQError | undefined;
  #share: Share | undefined;
  #starts: Starts | undefined;
  readonly #stopWatching: () => void;

  constructor(
    readonly topic: string,
    readonly filter: Filter,
    private readonly host: SubscriptionHost,
  ) {
    const { cluster, settings } = host;
    this.environment = cluster.environment;
    this.settings = settings;
    this.budget = host.budget;
    this.metrics = new TopicMetrics(settings.group, topic);
    this.pullBatchSize = settings.pullBatchSize;
    this.enrolment = new Enrolment(cluster, settings, this, {
      onEnrolled: (group) => {
        this.#enrolmentError = undefined;
        host.onGroup(group);
      },
      onError: (error) => this.#cannotEnrol(error),
      onRested: () => host.onChange(),
    });
    const onRoute = (route: Route): void => {
      this.route = route;
      host.onChange();
    };
    const onError = (error: HoldMQError): void => {
      if (!this.enrolled) this.#cannotEnrol(error);
      else if (!error.retryable) host.warn(error);
    };
    this.#stopWatching = cluster.watchRoute(topic, { onRoute, onError }, { firstUse: true });
    this.enrolment.ensure();
  }

  get enrolled(): boolean {
    return this.enrolment.marks !== undefined;
  }

  /** Why there may be messages of this member's share that it has not pulled. */
  get behind(): HoldMQError | undefined {
    if (this.waiting) return this.waiting;
    if (!this.#share) return notYet(`The queues of ${quote(this.topic)} have not been shared out yet.`);
    for (const name of this.#share.queues.keys()) {
      const reason = this.queues.has(name) ? this.queues.get(name)!.behind : notYet(`Queue ${name} is changing hands.`);
      if (reason) return reason;
    }
    return undefined;
  }

  get load(): TopicLoad {
    const load = { bufferedMessages: 0, bufferedBytes: 0, running: 0, pausedQueues: 0, ownedQueues: 0 };
    for (const { deliveries, puller, lease } of this.queues.values()) {
      load.bufferedMessages += deliveries.buffer.count;
      load.bufferedBytes += deliveries.buffer.sizeBytes;
      load.running += deliveries.buffer.running;
      load.pausedQueues += Number(puller.backPressured);
      load.ownedQueues += Number(lease.live);
    }
    return load;
  }

  warn(error: HoldMQError): void {
    this.host.warn(error);
  }

  acquireRequest(queue: MessageQueue): AcquireInput {
    const { group, broadcast, instanceName } = this.settings;
    const { memberId } = this.host;
    const start = { topicId: this.#starts?.topicId, ...this.#starts?.byQueue.get(queueName(queue)) };
    const instance = broadcast ? { name: instanceName ?? memberId, durable: !!instanceName, ...start } : undefined;
    return { group, topic: this.topic, queueId: queue.queueId, memberId, filter: this.filter, instance };
  }

  /** Acquires and hands over queues as the view demands. Returns whether this member's share has changed. */
  reconcile(view: GroupView): boolean {
    const before = this.#share?.queues;
    this.paused = Boolean(view.group?.paused || this.route?.topic?.readDisabled);
    this.pullBatchSize = view.group?.pullBatchSize || this.settings.pullBatchSize;
    this.waiting = this.#enrolmentError;
    this.#share = view.mode === 'closing' ? undefined : this.#findShare(view);
    const wanted = this.#share?.queues ?? new Map<string, MessageQueue>();

    const patienceMs = view.mode === 'idle' ? Infinity : this.settings.drainTimeoutMs;
    const deadlineMs = this.environment.clock.monotonicMs() + patienceMs;
    for (const [name, owned] of this.queues) {
      if (wanted.has(name)) owned.keep();
      else owned.handOver(deadlineMs);
    }
    for (const [name, queue] of wanted) if (!this.queues.has(name)) this.#acquire(name, queue);
    return wanted.size !== (before?.size ?? 0) || [...wanted.keys()].some((name) => !before?.has(name));
  }

  /** For a subscription that owns no queues any more. */
  stop(): void {
    this.enrolment.stop();
    this.#stopWatching();
    this.metrics.report(this.load);
  }

  #cannotEnrol(error: HoldMQError): void {
    this.#enrolmentError = error;
    this.host.onChange();
  }

  #findShare({ group, members, mode }: GroupView): Share | undefined {
    if (!this.enrolled || !this.route || !group || !members) return undefined;
    const { topic, brokers } = this.route;
    if (!topic) return void (this.waiting = topicNotFound(this.topic));
    const inForce = group.subscriptions.find(({ topicId }) => topicId === topic.id);
    if (!inForce || group.deleted) return void this.enrolment.ensure();

    const { memberId } = this.host;
    const others = sharers(members, inForce).filter((id) => id !== memberId);
    if (!sameFilter(inForce.filter, this.filter)) {
      // With none left on the old filter, namesrv is about to put another in force. One that idles or drains names none.
      const unstated = members.some(({ id, subscriptions }) => id !== memberId && subscriptions.length === 0);
      if (others.length > 0 || unstated) this.waiting = filterConflict(group.name, inForce, this.filter);
      return undefined;
    }
    this.waiting = this.paused ? this.#whyPaused(group) : undefined;
    if (mode !== 'taking') return undefined;

    const route = { topic, brokers };
    if (this.settings.broadcast) this.#placeStarts(inForce);
    const basis = [topic.id, topic.queues, brokers.map(({ name }) => name).sort(), others.sort()].join(' ');
    if (this.#share?.basis === basis) return this.#share;
    return { basis, queues: new Map(this.#allot(route, others).map((queue) => [queueName(queue), queue])) };
  }

  #allot(route: TopicRoute, others: readonly string[]): MessageQueue[] {
    return this.settings.broadcast ? queuesOf(route) : shareOf(route, this.host.memberId, others);
  }

  /** The instance's own start holds until the group is reset or the topic replaced. */
  #placeStarts({ topicId, generation, start }: Subscription): void {
    if (this.#starts?.topicId === topicId && this.#starts.generation === generation) return;
    const byQueue: Starts['byQueue'] = new Map();
    for (const { broker, runId, offsets } of this.#starts ? start : this.enrolment.marks!) {
      for (const [queueId, startOffset] of offsets.entries()) {
        byQueue.set(queueName({ topic: this.topic, broker, queueId }), { startOffset, runId });
      }
    }
    this.#starts = { topicId, generation, byQueue };
  }

  #whyPaused({ name, paused }: GroupSpec): HoldMQError {
    return paused
      ? new HoldMQError('GROUP_PAUSED', `Group ${quote(name)} is paused.`, `Run: holdmq group resume ${name}`)
      : new HoldMQError('TOPIC_DISABLED', `Reading ${quote(this.topic)} is turned off.`, 'See: holdmq topic update');
  }

  #acquire(name: string, queue: MessageQueue): void {
    const { host } = this;
    const starts = this.#starts?.byQueue;
    const listener: OwnedQueueListener = {
      onReady: (owned) => host.onReady(owned),
      onAcks: (acks, pending) => host.onAcks(acks, pending),
      onEnded: (owned) => {
        this.queues.delete(name);
        const { runId } = owned.puller;
        if (runId !== undefined) starts?.set(name, { startOffset: owned.floor, runId });
        host.onChange();
      },
    };
    this.queues.set(name, new OwnedQueue(queue, host.links.to(queue.broker), listener, this));
  }
}
