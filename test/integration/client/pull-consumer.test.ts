import { Admin, Producer, PullConsumer, PushConsumer, type Gap, type PullConsumerOptions } from '../../../services';
import { NAMESRV_SERVICE } from '../../../services/protocol/services';
import { startCluster, type TestCluster } from '../../support/cluster';
import { testEnvironment } from '../../support/environment';
import { eventually } from '../../support/eventually';
import { bodiesOf, pollFor } from '../../support/read-topic';

let cluster: TestCluster;
let producer: Producer;
let admin: Admin;
let topic: string;
const clients: { close(): Promise<void> }[] = [];
const { logger } = testEnvironment();

/** Its pulls are held for longer than a test may take, so a message that arrives has woken one. */
function newConsumer(options: Partial<PullConsumerOptions> = {}) {
  const holds = { brokerSuspendMaxTimeMillis: 200_000, consumerTimeoutMillisWhenSuspend: 210_000 };
  const consumer = new PullConsumer({ namesrv: cluster.namesrv, logger, ...holds, ...options });
  clients.push(consumer);
  return consumer;
}

const numbers = (count: number, first = 0) => Array.from({ length: count }, (_, n) => String(first + n));
const sendInOrder = (bodies: string[]) =>
  Promise.all(bodies.map((body) => producer.send({ topic, body, orderKey: 'k' })));
const read = async (consumer: PullConsumer, count: number) => bodiesOf(await pollFor(consumer, count));
const namesrv = () => cluster.channel(cluster.namesrv);

beforeAll(async () => {
  cluster = await startCluster({ brokers: 2 });
  producer = new Producer({ namesrv: cluster.namesrv, sendMsgTimeout: 60_000 });
  admin = new Admin({ namesrv: cluster.namesrv });
});
beforeEach(async () => void (topic = await cluster.createTopic()));
afterEach(() => Promise.all(clients.splice(0).map((client) => client.close())));
afterAll(async () => {
  await Promise.all([producer.close(), admin.close()]);
  await cluster.destroy();
});

test('a message on any of 16 queues ends a waiting poll', async () => {
  const consumer = newConsumer();
  await consumer.assign(topic);
  const queues = new Set<string>();
  for (let n = 0; queues.size < 16; n++) {
    const polling = consumer.poll();
    const { broker, queueId } = await producer.send({ topic, body: String(n), orderKey: `key-${n}` });
    expect(bodiesOf(await polling)).toEqual([String(n)]);
    queues.add(`${broker}/${queueId}`);
  }
});

test('a poll ends empty at its time, on an abort and on close', async () => {
  const consumer = newConsumer();
  await expect(consumer.poll()).rejects.toThrow('await consumer.assign(topic)');
  await consumer.assign(topic);
  expect(await consumer.poll({ timeoutMs: 20 })).toEqual([]);
  expect(await consumer.poll({ signal: AbortSignal.timeout(20) })).toEqual([]);
  const polling = consumer.poll({ timeoutMs: Infinity });
  await consumer.close();
  expect(await polling).toEqual([]);
  await expect(consumer.poll()).rejects.toMatchObject({ code: 'CLOSED' });
});

test('holds that run out are renewed', async () => {
  const consumer = newConsumer({ brokerSuspendMaxTimeMillis: 10 });
  await consumer.assign(topic);
  expect(await consumer.poll({ timeoutMs: 100 })).toEqual([]);
  await sendInOrder(['late']);
  expect(await read(consumer, 1)).toEqual(['late']);
});

test('leaving the iterator loses nothing, and no group appears', async () => {
  await sendInOrder(numbers(100));
  const consumer = newConsumer({ pullBatchSize: 7 });
  await consumer.assign(topic);
  const seen = [];
  for await (const message of consumer) if (seen.push(String(message.body)) === 10) break;
  expect([...seen, ...(await read(consumer, 90))]).toEqual(numbers(100));
  await expect(consumer.commit()).rejects.toThrow('no group');
  const { groups } = await namesrv().call(NAMESRV_SERVICE.DescribeCluster, {}, 60_000);
  expect(groups.flatMap(({ subscriptions }) => subscriptions).filter((each) => each.topic === topic)).toEqual([]);
});

test('it starts at the latest message or a time, and seeks to a position or an offset', async () => {
  const consumer = newConsumer();
  await sendInOrder(['old']);
  await consumer.assign(topic, { from: 'latest' });
  const between = new Date(Date.now() + 1);
  await eventually(() => expect(Date.now()).toBeGreaterThan(between.getTime()));
  await sendInOrder(['a', 'b', 'c']);
  const [a] = await pollFor(consumer, 1);
  expect([String(a.body), consumer.position(a)]).toEqual(['a', 2]);
  await consumer.seek(topic, 'earliest');
  expect(await read(consumer, 2)).toEqual(['old', 'a']);
  await consumer.seek(topic, between.toISOString());
  expect(await read(consumer, 1)).toEqual(['a']);
  // A poll waits for a seek that was not awaited.
  void consumer.seek(a, 3);
  expect(await read(consumer, 1)).toEqual(['c']);
});

test.each([
  ['paid || refunded', ['0', '2']],
  [{ sql: 'total > 1' }, ['1', '2']],
])('the filter %p runs at the broker', async (filter, bodies) => {
  const consumer = newConsumer();
  await consumer.assign(topic, { filter });
  for (const [n, tag] of ['paid', 'new', 'refunded'].entries()) {
    await producer.send({ topic, body: String(n), tag, properties: { total: n + 0.5 }, orderKey: 'k' });
  }
  expect(await read(consumer, 2)).toEqual(bodies);
});

test('it reads only the chosen queues, and refuses what does not exist', async () => {
  const consumer = newConsumer();
  const results = await Promise.all(numbers(320).map((body) => producer.send({ topic, body })));
  const { broker, queueId } = results[0];
  const inQueue = results.filter((result) => result.broker === broker && result.queueId === queueId);
  await consumer.assign(topic, { queues: [{ broker, queueId }] });
  expect((await pollFor(consumer, inQueue.length)).map((m) => m.messageId)).toEqual(inQueue.map((r) => r.messageId));
  expect(await consumer.poll({ timeoutMs: 20 })).toEqual([]);
  expect(await consumer.queues(topic)).toHaveLength(16);
  await expect(consumer.assign(topic, { queues: [{ broker, queueId: 8 }] })).rejects.toThrow('has no queue');
  await expect(consumer.assign('absent')).rejects.toMatchObject({ code: 'TOPIC_NOT_FOUND' });
  await expect(consumer.assign(topic, { filter: { sql: 'a >' } })).rejects.toMatchObject({ code: 'INVALID_FILTER' });
});

test('it is told when an offset is not in the queue, and reads on', async () => {
  const gaps: Gap[] = [];
  const consumer = newConsumer({ onGap: (gap) => gaps.push(gap) });
  const [queue] = await sendInOrder(['first']);
  await consumer.assign(topic, { from: 'latest' });
  await consumer.seek(queue, 1000);
  await eventually(() => expect(gaps).toMatchObject([{ broker: queue.broker, expectedOffset: 1000 }]));
  await sendInOrder(['second']);
  expect(await read(consumer, 2 - gaps[0].resumedAtOffset)).toContain('second');
});

test('with a group, only commit moves the cursor, and only past what was returned', async () => {
  const group = `${topic}-readers`;
  await sendInOrder(numbers(20));
  const first = newConsumer();
  await first.assign(topic, { group });
  await read(first, 5);
  expect((await admin.groups.progress(group)).lag).toBe(20);
  await first.commit();
  await read(first, 5);
  await first.close();
  expect((await admin.groups.progress(group)).lag).toBe(15);
  const second = newConsumer();
  await second.assign(topic, { group, from: 'latest' });
  expect(await read(second, 15)).toEqual(numbers(15, 5));
});

test('it will not commit for a group that has another filter, or running members', async () => {
  const group = `${topic}-members`;
  const member = new PushConsumer({ namesrv: cluster.namesrv, group, logger }).subscribe(topic, 'paid');
  clients.push(member);
  await member.start(() => {});
  await expect(newConsumer().assign(topic, { group })).rejects.toThrow('reads tags "paid"');
  await expect(newConsumer().assign(topic, { group, filter: 'paid' })).rejects.toThrow('has running members');
});

test('for a group with several filters, it needs one that takes them all', async () => {
  const group = `${topic}-filters`;
  for (const filter of ['paid', 'refunded']) {
    const member = new PushConsumer({ namesrv: cluster.namesrv, group, logger }).subscribe(topic, filter);
    await member.start(() => {});
    await member.close();
  }
  await expect(newConsumer().assign(topic, { group, filter: 'refunded' })).rejects.toThrow(
    'reads tags "paid" and tags "refunded"',
  );
  await eventually(() => newConsumer().assign(topic, { group, filter: 'paid || refunded' }));
});

test('a deleted topic is reported, and one made again is read from its start', async () => {
  const consumer = newConsumer();
  await sendInOrder(numbers(3));
  await consumer.assign(topic, { from: 'latest' });
  await namesrv().callUntil(NAMESRV_SERVICE.DeleteTopic, { topic }, 60_000);
  await expect(consumer.poll()).rejects.toMatchObject({ code: 'TOPIC_NOT_FOUND' });
  await cluster.createTopic({ name: topic });
  await eventually(() => sendInOrder(['anew']));
  expect(await read(consumer, 1)).toEqual(['anew']);
});

test('queues and brokers that are added later are read from their beginning', async () => {
  const consumer = newConsumer();
  await consumer.assign(topic, { from: 'latest' });
  await namesrv().callUntil(NAMESRV_SERVICE.UpdateTopic, { topic, settings: { queues: 9 } }, 60_000);
  await cluster.addBroker();
  const sent: string[] = [];
  await eventually(async () => {
    const results = await Promise.all(numbers(27 * 16).map((body) => producer.send({ topic, body })));
    sent.push(...results.map(({ messageId }) => messageId));
    expect(results).toContainEqual(expect.objectContaining({ broker: 'broker-2', queueId: 8 }));
  });
  expect((await pollFor(consumer, sent.length)).map(({ messageId }) => messageId).sort()).toEqual(sent.sort());
});

test('a broker that is away never looks like an empty topic', async () => {
  const consumer = newConsumer();
  await consumer.assign(topic);
  await eventually(() => expect(consumer.behind).toBeUndefined());
  await cluster.brokers[1].kill();
  await eventually(() => expect(consumer.behind?.message).toContain(`"broker-1" at ${cluster.brokers[1].address}`));
  await cluster.brokers[1].start();
  await eventually(() => expect(consumer.behind).toBeUndefined());
});

test('a broker that is down when reading starts at the latest replays nothing when it is back', async () => {
  const sendToAll = (body: string) =>
    Promise.all(numbers(200).map((orderKey) => producer.send({ topic, body, orderKey })));
  await sendToAll('old');
  await cluster.brokers[1].stop();
  await eventually(async () => expect((await admin.brokers.get('broker-1')).up).toBe(false));
  const consumer = newConsumer();
  await consumer.assign(topic, { from: 'latest' });
  await (await cluster.brokers[1].start()).ready();
  await sendToAll('new');
  expect(await read(consumer, 200)).toEqual(new Array(200).fill('new'));
});
