import { randomBytes } from 'node:crypto';
import { Admin, Producer, PushConsumer } from 'holdmq';
import { HoldMQContainer, type StartedHoldMQContainer } from 'holdmq/testcontainers';
import { Producer as SdkProducer, SimpleConsumer } from 'rocketmq-client-nodejs';
import { GenericContainer, Network, Wait, type StartedNetwork } from 'testcontainers';
import { bodies, numbered, sorted } from '../support/consumers';
import { testEnvironment } from '../support/environment';
import { eventually } from '../support/eventually';
import { IMAGES } from '../support/images';
import { runHoldmq } from '../support/processes';
import { handles, StockClient, texts } from '../support/stock-client';

const HOUR_MS = 3_600_000;
let network: StartedNetwork;
let holdmq: StartedHoldMQContainer;

beforeAll(async () => {
  network = await new Network().start();
  holdmq = await new HoldMQContainer(IMAGES.holdmq)
    .withNetwork(network)
    .withNetworkAliases('holdmq')
    .withBrokers(2)
    .withTopics('orders', 'parcels')
    .withRetryDelaysMs([1, 2])
    .withMaxAttempts(12)
    .start();
});
afterAll(async () => {
  await holdmq?.stop();
  await network?.stop();
});

function run(...args: string[]) {
  const { namesrv, brokerAddresses } = holdmq.getConnectionOptions();
  return runHoldmq([...args, '--namesrv', namesrv, '--broker-addresses', brokerAddresses]);
}

test('the library reaches every broker through mapped ports', async () => {
  const options = holdmq.getConnectionOptions();
  const [producer, consumer] = [new Producer(options), new PushConsumer({ ...options, group: 'billing' })];
  const seen = [];
  try {
    await consumer.subscribe('orders').start((message) => void seen.push(message));
    await Promise.all(numbered(100).map((body) => producer.send({ topic: 'orders', body, orderKey: body })));
    await eventually(() => expect(sorted(bodies(seen))).toEqual(numbered(100)));
    expect(new Set(seen.map(({ broker }) => broker))).toEqual(new Set(['broker-0', 'broker-1']));
  } finally {
    await Promise.all([producer.close(), consumer.close()]);
  }
});

test('retries that would take half an hour end in a dead letter at once, on a topic made by its first use', async () => {
  const options = holdmq.getConnectionOptions();
  const [producer, admin] = [new Producer(options), new Admin(options)];
  const consumer = new PushConsumer({ ...options, group: 'failing', logger: testEnvironment().logger }).subscribe(
    'refunds',
  );
  const attempts: string[] = [];
  try {
    await consumer.start(({ attempt }) => Promise.reject(new Error(`Attempt ${attempts.push(`${attempt}`)} fails.`)));
    await producer.send({ topic: 'refunds', body: 'doomed' });
    await eventually(async () => expect((await admin.groups.progress('failing')).deadLetters).toBe(1));
    expect(attempts).toEqual(numbered(12, 1));
  } finally {
    await Promise.all([producer.close(), consumer.close(), admin.close()]);
  }
});

test('a stock gRPC client needs only the sidecar', async () => {
  const app = new StockClient(holdmq.getSidecarAddress());
  try {
    await app.publish('parcels', ['by gRPC']);
    const deliveries = await app.receive({ topic: 'parcels', group: 'shipping' });
    await app.call('Ack', { receiptHandles: handles(deliveries) });
    expect(texts(deliveries)).toEqual(['by gRPC']);
  } finally {
    app.close();
  }
});

test("RocketMQ's SDK needs only the sidecar", async () => {
  const quiet = { info() {}, warn() {}, error() {}, debug() {} };
  const options = { endpoints: holdmq.getSidecarAddress(), namespace: '', requestTimeout: 30_000, logger: quiet };
  const producer = new SdkProducer(options);
  const subscriptions = new Map([['invoices', '*']]);
  const consumer = new SimpleConsumer({ ...options, consumerGroup: 'accounts', subscriptions });
  try {
    await producer.startup();
    await consumer.startup();
    await producer.send({ topic: 'invoices', body: Buffer.from('by the SDK') });
    const [message] = await consumer.receive(1, HOUR_MS);
    await consumer.ack(message);
    expect(message.body.toString()).toBe('by the SDK');
  } finally {
    await Promise.all([producer.shutdown(), consumer.shutdown()]);
  }
});

test('another container on its network reaches it by its alias', async () => {
  const flags = '--namesrv holdmq:9876 --broker-addresses broker-0=holdmq:10911,broker-1=holdmq:10912'.split(' ');
  const neighbour = await new GenericContainer(IMAGES.holdmq)
    .withNetwork(network)
    .withCommand(['send', 'greetings', 'from next door', ...flags])
    .withWaitStrategy(Wait.forOneShotStartup())
    .start();
  await neighbour.stop();
  expect(await run('consume', 'greetings', '--group', 'host', '--count', '1')).toMatchObject({
    stdout: 'from next door\n',
  });
});

test('the console and the command line work, and messages outlast a restart', async () => {
  const body = randomBytes(8).toString('hex');
  expect(await run('send', 'kept', body)).toMatchObject({ code: 0 });
  await holdmq.restart({ timeout: 30_000 });
  expect(await run('consume', 'kept', '--group', 'late', '--count', '1')).toMatchObject({ stdout: `${body}\n` });
  expect(await (await fetch(holdmq.getConsoleUrl())).text()).toContain('HoldMQ');
});

test('a bad setting is refused before anything starts', () => {
  const container = new HoldMQContainer(IMAGES.holdmq);
  expect(() => container.withTopics('no spaces')).toThrow('no spaces');
  expect(() => container.withBrokers(0)).toThrow('from 1 to 16');
  expect(() => container.withRetryDelaysMs([])).toThrow('one or more waits');
  expect(() => container.withRetryDelaysMs([10, -1])).toThrow('retryDelaysMs[1]');
  expect(() => container.withMaxAttempts(1.5)).toThrow('maxAttempts');
});
