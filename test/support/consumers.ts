import assert from 'node:assert/strict';
import {
  Admin,
  Producer,
  PushConsumer,
  type MessageFilter,
  type MessageHandler,
  type ReceivedMessage,
} from '../../services';
import type { TestCluster } from './cluster';
import { testEnvironment } from './environment';
import { eventually } from './eventually';

export const bodies = (messages: readonly { body: Buffer }[]) => messages.map(({ body }) => body.toString());

/** '0', '1' and so on. */
export const numbered = (count: number, from = 0) => Array.from({ length: count }, (_, index) => String(from + index));

export const sorted = (numbers: readonly string[]) => numbers.toSorted((a, b) => Number(a) - Number(b));

interface ConsumeOptions extends Record<string, unknown> {
  topic: string;
  group: string;
  filter?: MessageFilter;
  handler?: MessageHandler;
}

/** The clients that tests of consuming need. */
export class Clients {
  readonly producer: Producer;
  readonly admin: Admin;
  readonly #consumers: PushConsumer[] = [];
  readonly #connection;

  constructor(readonly cluster: TestCluster) {
    this.#connection = { namesrv: cluster.namesrv, logger: testEnvironment().logger };
    this.producer = new Producer(this.#connection);
    this.admin = new Admin(this.#connection);
  }

  /** A new topic, and the name for a group of its own. */
  async topic(queues = 2) {
    const topic = await this.cluster.createTopic({ queues });
    return { topic, group: `${topic}-group` };
  }

  send = (topic: string, texts: readonly string[], fields: (body: string) => object = () => ({})) =>
    Promise.all(texts.map((body) => this.producer.send({ topic, body, ...fields(body) })));

  consumer(options: { group: string } & Record<string, unknown>) {
    this.#consumers.push(new PushConsumer({ ...this.#connection, ...options }));
    return this.#consumers.at(-1)!;
  }

  /** Starts a consumer that notes each message before it calls `handler`. */
  async consume({ topic, filter, handler, ...options }: ConsumeOptions) {
    const consumer = this.consumer(options).subscribe(topic, filter);
    const seen: ReceivedMessage[] = [];
    await consumer.start((message, context) => {
      seen.push(message);
      return handler?.(message, context);
    });
    const sees = (count: number) =>
      eventually(() => assert(seen.length >= count, `${seen.length} of ${count} messages have come`));
    return { consumer, seen, sees };
  }

  /** Waits until the brokers have an ack for every message of the group. */
  drained = (group: string) => eventually(async () => assert.equal((await this.admin.groups.progress(group)).lag, 0));

  /** Waits until all of the group's queues are leased, and to that many members. */
  sharedBy = (group: string, members: number) =>
    eventually(async () => {
      const owners = (await this.admin.groups.progress(group)).queues.filter((q) => q.queueId >= 0).map((q) => q.owner);
      assert.equal(owners.every(Boolean) && new Set(owners).size, members);
    });

  async close() {
    await Promise.allSettled(this.#consumers.map((consumer) => consumer.close()));
    await Promise.all([this.producer.close({ timeoutMs: 0 }), this.admin.close()]);
    await this.cluster.destroy();
  }
}
