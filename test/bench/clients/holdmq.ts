import { Producer, PushConsumer } from '../../../dist';
import type { BenchClient } from '../driver';
import type { Job } from '../system';

export function connect({ endpoint: { topic, ...connection } }: Job): BenchClient {
  const producer = new Producer(connection);
  return {
    send: (body, orderKey) => producer.send({ topic, body, orderKey }),
    async consume(handle) {
      // As many as Redis's and RocketMQ's classic consumers ask for.
      const consumer = new PushConsumer({ ...connection, group: 'bench', pullBatchSize: 256 });
      consumer.subscribe(topic);
      await consumer.start(({ body }) => handle(body));
      return () => consumer.close();
    },
  };
}
