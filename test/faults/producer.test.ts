import { setTimeout } from 'node:timers/promises';
import { Producer, PullConsumer, type SendResult } from '../../services';
import { MIB } from '../../services/protocol/limits';
import { BROKER_ADMIN_SERVICE } from '../../services/protocol/services';
import { startCluster, type TestCluster } from '../support/cluster';
import { testEnvironment } from '../support/environment';
import { eventually } from '../support/eventually';
import { bodiesOf, pollFor, readTopic } from '../support/read-topic';

let cluster: TestCluster;
let producer: Producer;
let topic: string;

beforeAll(async () => void (cluster = await startCluster({ brokers: 2 })));
beforeEach(async () => {
  await Promise.all(cluster.brokers.map((broker) => broker.ready()));
  topic = await cluster.createTopic();
  producer = new Producer({ namesrv: cluster.namesrv });
});
afterEach(() => producer.close());
afterAll(() => cluster.destroy());

/** Steady, pipelined sends, half of them keyed. A body is its key and a rising number. */
class Load {
  readonly confirmed: (SendResult & { body: string })[] = [];
  readonly failed: unknown[] = [];
  readonly #sends: Promise<unknown>[] = [];
  #running = true;
  readonly #loop = this.#run();

  /** Waits for unkeyed sends, made from now on, to be confirmed by these brokers. */
  async flowsTo(...brokers: string[]) {
    const from = this.#sends.length;
    await eventually(() => {
      const fresh = this.confirmed.filter(({ body }) => Number(body) >= from);
      for (const name of brokers) expect(fresh.filter(({ broker }) => broker === name).length).toBeGreaterThan(100);
    });
  }

  /** Waits until every unkeyed send made so far is confirmed. */
  async unkeyedConfirmed() {
    await Promise.all(this.#sends.filter((_, n) => n % 2 === 0));
    expect(this.failed).toEqual([]);
  }

  /** Ends the load, and compares what was confirmed with what is stored. */
  async audit() {
    this.#running = false;
    await this.#loop;
    await Promise.all(this.#sends);
    const stored = bodiesOf(await readTopic(cluster.namesrv, topic));
    const distinct = new Set(stored);
    const last = new Map<string, number>();
    const keyedOutOfOrder = stored.filter((body) => {
      const [key, n] = body.split(' ');
      const behind = key !== '' && Number(n) <= (last.get(key) ?? -1);
      last.set(key, Number(n));
      return behind;
    }).length;
    const lost = this.confirmed.filter(({ body }) => !distinct.has(body)).length;
    return { failed: this.failed, lost, keyedOutOfOrder, duplicates: stored.length - distinct.size };
  }

  async #run() {
    while (this.#running) {
      for (let count = 0; count < 10; count++) {
        const n = this.#sends.length;
        const orderKey = n % 2 === 0 ? '' : `key-${n % 31}`;
        const body = `${orderKey} ${n}`;
        const confirm = (result: SendResult) => this.confirmed.push({ ...result, body });
        this.#sends.push(producer.send({ topic, body, orderKey }).then(confirm, (error) => this.failed.push(error)));
      }
      await setTimeout(5, undefined, { ref: false });
    }
  }
}

const UNHARMED = { failed: [], lost: 0, keyedOutOfOrder: 0 };

test('restarting each broker gracefully fails no send and stores none twice, and a reader rides it out', async () => {
  const consumer = new PullConsumer({ namesrv: cluster.namesrv, logger: testEnvironment().logger });
  await consumer.assign(topic);
  const seen: string[] = [];
  const reading = (async () => {
    for await (const { messageId } of consumer) seen.push(messageId);
  })();
  const load = new Load();
  for (const broker of cluster.brokers) {
    await load.flowsTo('broker-0', 'broker-1');
    await broker.stop();
    await broker.start();
  }
  expect(await load.audit()).toEqual({ ...UNHARMED, duplicates: 0 });
  await eventually(() => expect(seen.length).toBeGreaterThanOrEqual(load.confirmed.length));
  await consumer.close();
  await reading;
  expect(seen.sort()).toEqual(load.confirmed.map(({ messageId }) => messageId).sort());
});

test('a broker that is killed, and returns at another address, fails no send and keeps its keys in order', async () => {
  const load = new Load();
  await load.flowsTo('broker-0', 'broker-1');
  await cluster.brokers[0].kill();
  await load.flowsTo('broker-1');
  await load.unkeyedConfirmed();
  await cluster.brokers[0].start('--listen', `${cluster.host}:0`);
  await load.flowsTo('broker-0');
  expect(await load.audit()).toMatchObject(UNHARMED);
});

test('a frozen broker fails no send and keeps its keys in order', async () => {
  const load = new Load();
  await load.flowsTo('broker-0', 'broker-1');
  cluster.brokers[1].freeze();
  try {
    await load.flowsTo('broker-0');
    await load.unkeyedConfirmed();
  } finally {
    cluster.brokers[1].thaw();
  }
  expect(await load.audit()).toMatchObject(UNHARMED);
});

test('a message that failed over is cancelled, or committed once, though two brokers have it', async () => {
  const messages = Array.from({ length: 32 }, (_, n) => ({
    topic,
    body: String(n),
    messageId: n % 2 ? 'shared' : undefined,
  }));
  const schedule = () =>
    Promise.all(messages.map((each) => producer.send({ ...each, deliverAt: Date.now() + 3_600_000 })));
  const held = async () => {
    const [a, b] = await Promise.all(
      cluster.brokers.map(({ address }) =>
        cluster.channel(address).call(BROKER_ADMIN_SERVICE.DescribeBroker, {}, 60_000),
      ),
    );
    return { timers: a.pendingTimers + b.pendingTimers, transactions: a.openTransactions + b.openTransactions };
  };
  // Both streams must be open and neither broker avoided as slow, so that the frozen one finds messages in its socket.
  const warmUp = await cluster.createTopic();
  await eventually(async () => {
    const startedAtMs = performance.now();
    const results = await Promise.all(messages.map(({ body }) => producer.send({ topic: warmUp, body })));
    expect(new Set(results.map(({ broker }) => broker)).size).toBe(2);
    expect(performance.now() - startedAtMs).toBeLessThan(500);
  });
  cluster.brokers[0].freeze();
  const both = Promise.all([schedule(), Promise.all(messages.map((message) => producer.prepare(message)))]);
  const [scheduled, prepared] = await both.finally(cluster.brokers[0].thaw);
  await eventually(async () => expect(Math.min(...Object.values(await held()))).toBeGreaterThan(32));
  await Promise.all(scheduled.map(({ handle }) => producer.cancel(handle!)));
  await Promise.all(prepared.map(({ handle }) => producer.commit(handle)));
  await eventually(async () => expect(await held()).toEqual({ timers: 0, transactions: 0 }));
  expect(await readTopic(cluster.namesrv, topic)).toHaveLength(32);
});

test('200 concurrent messages of 1 MiB are stored, and read back through a smaller buffer', async () => {
  const body = Buffer.alloc(MIB);
  const patient = new Producer({ namesrv: cluster.namesrv, sendMsgTimeout: 90_000 });
  topic = await cluster.createTopic({ queues: 64 });
  const results = await Promise.all(Array.from({ length: 200 }, () => patient.send({ topic, body })));
  await patient.close();
  const consumer = new PullConsumer({ namesrv: cluster.namesrv });
  await consumer.assign(topic);
  const ids: string[] = [];
  while (ids.length < 200) ids.push((await pollFor(consumer, 1))[0].messageId);
  await consumer.close();
  expect(ids.sort()).toEqual(results.map(({ messageId }) => messageId).sort());
});

test('sends go on while namesrv is down, also after an idle spell', async () => {
  const napping = new Producer({ namesrv: cluster.namesrv, idleTimeoutMs: 1 });
  await napping.send({ topic: await cluster.createTopic({ name: 'naps' }), body: '' });
  const load = new Load();
  await load.flowsTo('broker-0', 'broker-1');
  await cluster.namesrvs[0].kill();
  await load.flowsTo('broker-0', 'broker-1');
  await expect(napping.send({ topic: 'naps', body: '' })).resolves.toMatchObject({ topic: 'naps' });
  await napping.close();
  await cluster.namesrvs[0].start();
  await load.flowsTo('broker-0', 'broker-1');
  expect(await load.audit()).toEqual({ ...UNHARMED, duplicates: 0 });
});
