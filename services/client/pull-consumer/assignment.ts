import { HoldMQError, quote, topicNotFound } from '../../protocol/errors';
import type { Filter } from '../../protocol/generated/wire';
import type { Cluster } from '../cluster/cluster';
import type { Route, TopicRoute } from '../cluster/route';
import type { MessageQueue } from '../received-message';
import { GroupCursors } from './group-cursor';
import type { QueueReader } from './queue-reader';
import type { ReaderDriver } from './reader-driver';
import { ReaderStart, type FixedPosition } from './reader-start';

export type QueueName = Pick<MessageQueue, 'broker' | 'queueId'>;

export interface Plan {
  readonly topic: string;
  readonly filter: Filter;
  /** Undefined means all, those to come included. */
  readonly queues: readonly QueueName[] | undefined;
  readonly group: string | undefined;
  readonly start: FixedPosition;
}

const keyOf = ({ broker, queueId }: QueueName): string => `${broker}/${queueId}`;

export const queuesOf = ({ topic, brokers }: TopicRoute): QueueName[] =>
  brokers.flatMap(({ name }) => Array.from({ length: topic.queues }, (_, queueId) => ({ broker: name, queueId })));

/** The queues that a PullConsumer reads of one topic, kept in step with its route. */
export class Assignment {
  readonly #readers = new Map<string, QueueReader>();
  /** By broker. Empty without a group. */
  readonly #cursors = new Map<string, GroupCursors>();
  readonly #chosen: ReadonlySet<string> | undefined;
  readonly #stopWatching: () => void;
  #topicId: string;
  #start: ReaderStart;

  constructor(
    readonly plan: Plan,
    route: TopicRoute,
    private readonly cluster: Cluster,
    private readonly driver: ReaderDriver,
  ) {
    this.#chosen = plan.queues && new Set(plan.queues.map(keyOf));
    this.#topicId = route.topic.id;
    this.#start = new ReaderStart(cluster, plan.start, this.#report);
    this.#stopWatching = cluster.watchRoute(plan.topic, {
      onRoute: (next) => {
        this.#follow(next);
        driver.closeUnusedLinks();
      },
      onError: (error: HoldMQError) => error.retryable || driver.report(error),
    });
    this.#follow(route);
  }

  get behind(): HoldMQError | undefined {
    const late = [...this.#readers.values()].filter(({ caughtUp }) => !caughtUp);
    const trouble = late.find((reader) => reader.trouble)?.trouble;
    if (trouble || !late[0]) return trouble;
    const { topic, broker, queueId } = late[0].queue;
    const problem = `Queue ${queueId} of ${quote(topic)} on broker ${quote(broker)} has not been read to its end.`;
    return new HoldMQError('UNAVAILABLE', problem, 'Go on polling. If nothing comes, see: holdmq cluster status');
  }

  reader(queue: QueueName): QueueReader | undefined {
    return this.#readers.get(keyOf(queue));
  }

  seek(position: FixedPosition): void {
    const former = this.#start;
    this.#start = new ReaderStart(this.cluster, position, this.#report);
    for (const reader of this.#readers.values()) {
      former.remove(reader);
      this.#start.add(reader);
    }
  }

  async commit(): Promise<void> {
    await Promise.all(Array.from(this.#cursors.values(), (cursors) => cursors.commit()));
  }

  stop(): void {
    this.#stopWatching();
    this.#keepOnly(new Set());
  }

  readonly #report = (error: HoldMQError): void => this.driver.report(error);

  #follow({ topic, brokers }: Route): void {
    if (topic?.id !== this.#topicId) {
      // A topic made again under this name is read from its beginning.
      if (this.#readers.size > 0) this.driver.report(topicNotFound(this.plan.topic));
      this.#keepOnly(new Set());
      this.seek({ marks: [] });
    }
    if (!topic) return;
    this.#topicId = topic.id;
    const wanted = queuesOf({ topic, brokers }).filter((queue) => this.#chosen?.has(keyOf(queue)) ?? true);
    this.#keepOnly(new Set(wanted.map(keyOf)));
    for (const queue of wanted) if (!this.#readers.has(keyOf(queue))) this.#open(queue);
  }

  #open(queue: QueueName): void {
    const { topic, filter, group } = this.plan;
    const reader = this.driver.open({ topic, ...queue }, filter);
    this.#readers.set(keyOf(queue), reader);
    if (group === undefined) return this.#start.add(reader);
    const { broker } = queue;
    const cursors = this.#cursors.get(broker) ?? new GroupCursors(this.cluster, { group, topic, broker }, this.#report);
    this.#cursors.set(broker, cursors);
    cursors.add(reader);
  }

  #keepOnly(keys: ReadonlySet<string>): void {
    for (const [key, reader] of this.#readers) {
      if (keys.has(key)) continue;
      this.driver.remove(reader);
      this.#start.remove(reader);
      this.#cursors.get(reader.broker)?.remove(reader);
      this.#readers.delete(key);
    }
  }
}
