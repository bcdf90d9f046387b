import { Producer, PushConsumer } from '../../../dist';
import type { BenchClient } from '../driver';
import type { Job } from '../system';

export function connect({ endpoint: { topic, ...connection } }: Job): BenchClient {
  const producer = new Producer(connection);
  return {
    send: (body, orderKey) => producer.send({ topic, body, orderKey }),
    async consume(handle) {
      // Every system's consumer asks for up to 256 messages at a time.
      const consumer = new PushConsumer({ ...connection, group: 'bench', pullBatchSize: 256 });
      consumer.subscribe(topic);
      await consumer.start(({ body }) => handle(body));
      return () => consumer.close();
    },
  };
}
