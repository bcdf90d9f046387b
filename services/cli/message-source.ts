import type { ConnectionOptions } from '../client/cluster/cluster';
import { Cluster } from '../client/cluster/cluster';
import { ConsumerEngine } from '../client/consumer/consumer-engine';
import { PullConsumer } from '../client/pull-consumer/pull-consumer';
import type { ReceivedMessage } from '../client/received-message';
import type { HoldMQError } from '../protocol/errors';
import type { FilterInput } from '../protocol/generated/wire';
import { LIMITS, MIB } from '../protocol/limits';
import { finishesWithin } from '../runtime/clock';
import { deferred } from '../runtime/deferred';

const PULL_BATCH_SIZE = 256;

export interface Taken {
  readonly messages: readonly ReceivedMessage[];
  /** Says whether they were written out. */
  settle(written: boolean): void;
}

/** Where `consume` gets its messages, with a group or without. */
export interface MessageSource {
  start(): Promise<void>;
  /** Nothing, if the time runs out or the source is stopped. */
  take(maxMessages: number, waitMs: number): Promise<Taken>;
  /** Why there may be messages that `take` cannot give yet. */
  behind(): HoldMQError | undefined;
  close(): Promise<void>;
}

export interface SourceOptions {
  readonly connection: ConnectionOptions;
  readonly topic: string;
  readonly filter: FilterInput;
  readonly from: string;
  /** Ends any wait. */
  readonly signal: AbortSignal;
}

/** Reads without leaving a trace. */
export function readerSource({ connection, topic, filter, from, signal }: SourceOptions): MessageSource {
  const consumer = new PullConsumer({ ...connection, pullBatchSize: PULL_BATCH_SIZE });
  return {
    start: () => consumer.assign(topic, { filter, from }),
    take: async (maxMessages, timeoutMs) => ({
      messages: await consumer.poll({ maxMessages, timeoutMs, signal }),
      settle: () => undefined,
    }),
    behind: () => consumer.behind,
    close: () => consumer.close(),
  };
}

/** Reads as a member of a group. What is not written out goes back with no attempt spent. */
export function groupSource(group: string, { connection, topic, filter, from, signal }: SourceOptions): MessageSource {
  const cluster = new Cluster(connection);
  let ready = deferred();
  const wake = (): void => ready.resolve();
  const engine = new ConsumerEngine(cluster, { group, from, pullBatchSize: PULL_BATCH_SIZE }, { onReady: wake });
  engine.subscribe(topic, filter);
  signal.addEventListener('abort', wake);
  return {
    start: () => engine.start(),
    async take(maxMessages, waitMs) {
      // Output into a pager can wait for as long as its reader likes.
      const demand = { maxMessages, maxBytes: MIB, batch: true, timeoutMs: LIMITS.delayMs };
      ready = deferred();
      let deliveries = engine.take(demand);
      if (deliveries.length === 0 && (await finishesWithin(cluster.environment.clock, waitMs, ready.promise))) {
        deliveries = engine.take(demand);
      }
      return {
        messages: deliveries.map(({ message }) => message),
        settle: (written) => deliveries.forEach((delivery) => (written ? delivery.ack() : delivery.giveBack())),
      };
    },
    behind: () => engine.behind,
    close: () => engine.close().finally(() => cluster.close()),
  };
}
