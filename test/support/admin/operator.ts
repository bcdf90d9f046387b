import { Admin, Producer, PushConsumer } from '../../../services';
import { startCluster, type ClusterOptions } from '../cluster';
import { testEnvironment } from '../environment';

/** A cluster, with the clients that an operator's tests make trouble with and look at it through. */
export async function startOperated(options?: ClusterOptions, credentials = {}) {
  const cluster = await startCluster(options);
  const connection = { namesrv: cluster.namesrv, logger: testEnvironment().logger, ...credentials };
  const admin = new Admin({ ...connection, requestTimeoutMs: 60_000 });
  const producer = new Producer({ ...connection, sendMsgTimeout: 60_000 });
  const consumers: PushConsumer[] = [];
  const closeConsumers = () => Promise.all(consumers.splice(0).map((consumer) => consumer.close()));
  return {
    cluster,
    admin,
    producer,
    closeConsumers,

    /** A new topic, and the name of a group that does not exist yet. */
    async topic(settings = {}) {
      const topic = await cluster.createTopic({ queues: 2, ...settings });
      return { topic, group: `group-of-${topic}` };
    },

    send: (topic: string, count: number, fields = {}) =>
      Promise.all(Array.from({ length: count }, (_, n) => producer.send({ topic, body: `m${n}`, ...fields }))),

    async consume(topic: string, { filter, ...settings }, handler) {
      const consumer = new PushConsumer({ ...connection, drainTimeoutMs: 0, ...settings });
      consumers.push(consumer);
      await consumer.subscribe(topic, filter).start(handler);
      return consumer;
    },

    /** Runs a command that must succeed, and returns what it printed. */
    async holdmq(...args: string[]) {
      const { code, stdout, stderr } = await cluster.run(args, { env: { HOLDMQ_TIMEOUT: '60s' } });
      if (code !== 0) throw new Error(`holdmq ${args.join(' ')} ended with ${code}: ${stderr}`);
      return args.includes('--json') ? JSON.parse(stdout) : stdout;
    },

    async destroy() {
      await Promise.all([closeConsumers(), producer.close(), admin.close()]).finally(() => cluster.destroy());
    },
  };
}

export type Operated = Awaited<ReturnType<typeof startOperated>>;

/** A handler that returns only when it is told to abort. */
export const hang = (_message, { signal }) =>
  new Promise((_resolve, reject) => signal.addEventListener('abort', () => reject(signal.reason)));
