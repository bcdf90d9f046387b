import { HoldMQError, quote, topicNotFound } from '../../protocol/errors';
import type { Filter, StartMark } from '../../protocol/generated/wire';
import type { Cluster } from '../cluster/cluster';
import type { Route, TopicRoute } from '../cluster/route';
import type { ConsumeStream } from '../consume-stream';
import type { MessageQueue } from '../received-message';
import { GroupCursor } from './group-cursor';
import { QueueReader, type Place, type ReaderServices } from './queue-reader';

export type QueueName = Pick<MessageQueue, 'broker' | 'queueId'>;

export interface AssignmentServices extends ReaderServices {
  readonly cluster: Cluster;
  readonly memberId: string;
  stream(broker: string): ConsumeStream;
  /** Some broker may have no readers any more. */
  onReadersChanged(): void;
}

export interface Plan {
  readonly topic: string;
  readonly filter: Filter;
  /** Undefined means all, those to come included. */
  readonly queues: readonly QueueName[] | undefined;
  readonly group: string | undefined;
  readonly start: readonly StartMark[];
}

const keyOf = ({ broker, queueId }: QueueName): string => `${broker}/${queueId}`;

export const queuesOf = ({ topic, brokers }: TopicRoute): QueueName[] =>
  brokers.flatMap(({ name }) => Array.from({ length: topic.queues }, (_, queueId) => ({ broker: name, queueId })));

function placeOf(marks: readonly StartMark[], { broker, queueId }: QueueName): Place {
  const mark = marks.find((candidate) => candidate.broker === broker);
  return { offset: mark?.offsets[queueId], runId: mark?.runId };
}

/** The queues that a PullConsumer reads of one topic, kept in step with its route. */
export class Assignment {
  readonly #queues = new Map<string, { readonly reader: QueueReader; readonly cursor?: GroupCursor }>();
  readonly #chosen: ReadonlySet<string> | undefined;
  readonly #stopWatching: () => void;
  #topicId: string;
  #start: readonly StartMark[];

  constructor(
    readonly plan: Plan,
    route: TopicRoute,
    private readonly services: AssignmentServices,
  ) {
    this.#chosen = plan.queues && new Set(plan.queues.map(keyOf));
    this.#topicId = route.topic.id;
    this.#start = plan.start;
    this.#stopWatching = services.cluster.watchRoute(plan.topic, {
      onRoute: (next) => {
        this.#follow(next);
        services.onReadersChanged();
      },
      onError: (error: HoldMQError) => error.retryable || services.inbox.report(error),
    });
    this.#follow(route);
  }

  get queues(): MessageQueue[] {
    return Array.from(this.#queues.values(), ({ reader }) => reader.queue);
  }

  get behind(): HoldMQError | undefined {
    const late = [...this.#queues.values()].map(({ reader }) => reader).filter(({ caughtUp }) => !caughtUp);
    const trouble = late.find((reader) => reader.trouble)?.trouble;
    if (trouble || !late[0]) return trouble;
    const { topic, broker, queueId } = late[0].queue;
    const problem = `Queue ${queueId} of ${quote(topic)} on broker ${quote(broker)} has not been read to its end.`;
    return new HoldMQError('UNAVAILABLE', problem, 'Go on polling. If nothing comes, see: holdmq cluster status');
  }

  reader(queue: QueueName): QueueReader | undefined {
    return this.#queues.get(keyOf(queue))?.reader;
  }

  seek(marks: readonly StartMark[]): void {
    this.#start = marks;
    for (const { reader } of this.#queues.values()) reader.seek(placeOf(marks, reader.queue));
  }

  async commit(): Promise<void> {
    await Promise.all([...this.#queues.values()].flatMap(({ cursor }) => cursor?.commit() ?? []));
  }

  stop(): void {
    this.#stopWatching();
    this.#keepOnly(new Set());
  }

  #follow({ topic, brokers }: Route): void {
    if (topic?.id !== this.#topicId) {
      // A topic made again under this name is read from its beginning.
      if (this.#queues.size > 0) this.services.inbox.report(topicNotFound(this.plan.topic));
      this.#keepOnly(new Set());
      this.#start = [];
    }
    if (!topic) return;
    this.#topicId = topic.id;
    const wanted = queuesOf({ topic, brokers }).filter((queue) => this.#chosen?.has(keyOf(queue)) ?? true);
    this.#keepOnly(new Set(wanted.map(keyOf)));
    for (const queue of wanted) if (!this.#queues.has(keyOf(queue))) this.#open(queue);
  }

  #open(queue: QueueName): void {
    const { topic, filter, group } = this.plan;
    const { services } = this;
    const stream = services.stream(queue.broker);
    const reader = new QueueReader({ topic, ...queue }, filter, stream, services);
    if (group === undefined) reader.seek(placeOf(this.#start, queue));
    const cursor = group === undefined ? undefined : new GroupCursor(group, reader, services);
    this.#queues.set(keyOf(queue), { reader, cursor });
  }

  #keepOnly(keys: ReadonlySet<string>): void {
    for (const [key, { reader, cursor }] of this.#queues) {
      if (keys.has(key)) continue;
      reader.stop();
      cursor?.stop();
      this.#queues.delete(key);
    }
  }
}
