import { Cluster, PullConsumer, type ReceivedMessage } from '../../services';
import { readOffsets } from '../../services/client/cluster/start-position';
import { testEnvironment } from './environment';

/** Polls until it has that many messages. */
export async function pollFor(consumer: PullConsumer, count: number) {
  const messages: ReceivedMessage[] = [];
  while (messages.length < count) messages.push(...(await consumer.poll({ maxMessages: count - messages.length })));
  return messages;
}

/** All that a topic's queues hold now, each queue in its order. It waits for brokers that are down. */
export async function readTopic(namesrv: string, topic: string) {
  const cluster = new Cluster({ namesrv }, testEnvironment());
  const consumer = new PullConsumer({ cluster, pullBatchSize: 1024 });
  try {
    const { brokers } = await cluster.route(topic);
    const offsets = await Promise.all(brokers.map(({ name }) => readOffsets(cluster, name, topic)));
    const queues = offsets.flatMap((answer) => answer.queues);
    await consumer.assign(topic);
    return await pollFor(
      consumer,
      queues.reduce((sum, queue) => sum + queue.maxOffset - queue.minOffset, 0),
    );
  } finally {
    await consumer.close();
    cluster.close();
  }
}

export const bodiesOf = (messages: readonly ReceivedMessage[]) => messages.map(({ body }) => body.toString());
