import { HoldMQError, quote } from '../../protocol/errors';
import type { Grant, Notice } from '../../protocol/generated/wire';
import type { MessageQueue } from '../received-message';
import { AckBatcher } from './ack-batcher';
import { Alarm } from './alarm';
import type { BrokerLink, Tenant } from './broker-link';
import type { QueueContext } from './queue-context';
import { QueueDeliveries } from './queue-deliveries';
import { QueueLease } from './queue-lease';
import { QueuePuller } from './queue-puller';

export interface OwnedQueueListener {
  /** It has messages to take, and is not `listed`. */
  onReady(queue: OwnedQueue): void;
  /** Its acks have started, or stopped, waiting for the broker. */
  onAcks(acks: AckBatcher, pending: boolean): void;
  /** It has been handed over or lost. The queue needs a new `OwnedQueue` to be read again. */
  onEnded(queue: OwnedQueue): void;
}

/** Refusals that are part of a pause, a change of filter or a restart, which explain themselves elsewhere. */
const EXPECTED_REFUSALS = new Set([
  'GROUP_PAUSED',
  'TOPIC_DISABLED',
  'SUBSCRIPTION_MISMATCH',
  'STOPPING',
  'LEASE_LOST',
]);

export const notYet = (problem: string): HoldMQError =>
  new HoldMQError('UNAVAILABLE', problem, 'Wait longer. If it lasts, run: holdmq doctor');

/** One queue for the length of one lease: acquire, pull and deliver, then drain, commit and release. */
export class OwnedQueue implements Tenant {
  /** Whether it is in the engine's list of queues that have messages to take. */
  listed = false;
  readonly lease: QueueLease;
  readonly deliveries: QueueDeliveries;
  readonly puller: QueuePuller;
  readonly #acks: AckBatcher;
  readonly #drainAlarm: Alarm;
  #state: 'wanted' | 'draining' | 'over' = 'wanted';
  /** Every offset below this has been settled, once the lease is over. */
  #floor = 0;

  constructor(
    readonly queue: MessageQueue,
    private readonly link: BrokerLink,
    private readonly listener: OwnedQueueListener,
    private readonly context: QueueContext,
  ) {
    const { stream } = link;
    const { environment } = context;
    const onLeaseLost = (reason: HoldMQError): void => this.#lose(reason);
    const onRefused = (error: HoldMQError): void => {
      if (!EXPECTED_REFUSALS.has(error.code)) context.warn(error);
    };
    const acks = (this.#acks = new AckBatcher(
      stream,
      {
        onBusy: () => listener.onAcks(acks, true),
        onIdle: () => {
          listener.onAcks(acks, false);
          this.advance();
        },
        onRefused: (error) => error.code === 'CURSOR_RESET' || error.code === 'CLOSED' || context.warn(error),
      },
      environment,
    ));
    const lease = (this.lease = new QueueLease(
      stream,
      {
        request: () => ({ ...context.acquireRequest(queue), nextOffset: this.puller.nextOffset }),
        onGrant: (grant, reclaimed) => this.#granted(grant, reclaimed),
        onLost: onLeaseLost,
        onRefused,
      },
      environment,
    ));
    const onChange = (): void => this.advance();
    this.deliveries = new QueueDeliveries(queue, { stream, lease, acks }, { onChange, onLeaseLost }, context);
    this.puller = new QueuePuller(
      queue,
      stream,
      this.deliveries.buffer,
      {
        leaseToken: () => (this.#active ? this.leaseToken : undefined),
        onMessages: (runs) => {
          this.deliveries.add(runs);
          this.#offer();
        },
        onMissed: (count) => this.#missed(count),
        onLeaseLost,
        onRefused,
      },
      context,
    );
    this.#drainAlarm = new Alarm(environment.clock, () => this.#release());
    link.tenants.add(this);
    context.budget.join(this.puller);
    lease.ask();
  }

  get leaseToken(): string | undefined {
    return this.lease.grant?.leaseToken;
  }

  get floor(): number {
    return this.#floor;
  }

  /** Why there may be messages that it has not pulled. */
  get behind(): HoldMQError | undefined {
    if (this.link.trouble) return this.link.trouble;
    if (!this.lease.live) return notYet(`The lease on ${this.#describe()} has not been granted yet.`);
    return this.puller.caughtUp ? undefined : notYet(`The end of ${this.#describe()} has not been reached yet.`);
  }

  /** Whether a handler may start at this monotonic time, and has a message to start on. */
  canDeliver(nowMs: number): boolean {
    return this.#active && nowMs < this.link.trustedUntilMs && this.deliveries.buffer.next() !== undefined;
  }

  /** Starts nothing more, and releases the queue once its handlers have finished, or at the monotonic deadline. */
  handOver(deadlineMs: number): void {
    if (this.#state === 'over') return;
    this.#state = 'draining';
    this.puller.cancel();
    this.#drainAlarm.ringBy(deadlineMs);
    this.advance();
  }

  /** Calls a hand-over off, if it is not too late. */
  keep(): void {
    if (this.#state === 'over') return;
    this.#state = 'wanted';
    this.#drainAlarm.cancel();
    this.advance();
  }

  /** Does whatever has become possible. */
  advance(): void {
    if (this.#state === 'wanted') {
      this.#offer();
      this.puller.onRoom();
    } else if (this.#state === 'draining' && this.deliveries.quiet && this.#acks.unconfirmed === 0) this.#release();
  }

  onDisconnect(): void {
    this.lease.onDisconnect();
    this.puller.cancel();
  }

  onTrusted(): void {
    this.#offer();
  }

  onFenced(reason: HoldMQError): void {
    this.deliveries.abortAll(reason);
  }

  onNotice(notice: Notice): void {
    if (notice.kind !== 'NOTICE_KIND_REVOKED') return this.deliveries.onNotice(notice);
    const problem = `The broker took back ${this.#describe()}, after a reset, a deletion or 10 s of silence.`;
    this.#lose(new HoldMQError('LEASE_LOST', problem, 'Messages that are still due will be delivered again.'));
  }

  get #active(): boolean {
    return this.#state === 'wanted' && this.lease.live && !this.context.paused;
  }

  #offer(): void {
    if (!this.listed && this.#active && this.deliveries.buffer.next()) this.listener.onReady(this);
  }

  #granted(grant: Grant, reclaimed: boolean): void {
    this.#acks.cursorToken = grant.cursorToken;
    if (!reclaimed) {
      this.puller.nextOffset = grant.floor;
      this.#missed(grant.missed);
    }
    this.deliveries.onGrant(grant);
    this.advance();
  }

  #missed(count: number): void {
    if (count === 0) return;
    const problem = `Retention deleted ${count} messages of ${this.#describe()} before this consumer read them.`;
    this.context.warn(new HoldMQError('MESSAGES_MISSED', problem, "Raise the topic's retention, or read sooner."));
  }

  #release(): void {
    const problem = `The handler was still running when ${this.#describe()} had to be handed over.`;
    this.#stop(new HoldMQError('LEASE_LOST', problem, 'Make it finish sooner, or raise the drain timeout.'));
    this.lease.release(() => this.#end());
  }

  #lose(reason: HoldMQError): void {
    if (this.#state === 'over') return;
    this.context.metrics.counts.lostLeases++;
    this.context.environment.logger.info({ ...this.queue, reason: reason.problem }, 'A lease was lost');
    this.lease.abandon();
    this.#stop(reason);
    this.#end();
  }

  #stop(reason: HoldMQError): void {
    const [oldest] = this.deliveries.buffer.values();
    this.#floor = oldest?.offset ?? this.puller.nextOffset;
    this.#state = 'over';
    this.#drainAlarm.cancel();
    this.context.budget.leave(this.puller);
    this.puller.cancel();
    this.deliveries.dropAll(reason);
  }

  #end(): void {
    this.link.tenants.delete(this);
    this.listener.onEnded(this);
  }

  #describe(): string {
    const { topic, broker, queueId } = this.queue;
    return `queue ${queueId} of ${quote(topic)} on broker ${quote(broker)}`;
  }
}
