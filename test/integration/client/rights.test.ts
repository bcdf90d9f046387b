import { Producer, PullConsumer } from '../../../services';
import { testEnvironment } from '../../support/environment';
import { bodiesOf, pollFor } from '../../support/read-topic';
import { SecureCluster } from '../../support/secure-cluster';

const topic = 'orders';
let cluster: SecureCluster;
const as = (user: string) => ({ namesrv: cluster.namesrv, logger: testEnvironment().logger, ...cluster.as(user) });
const code = (name: string) => ({ code: name });

beforeAll(async () => {
  cluster = await SecureCluster.create({
    writer: { topics: { orders: ['publish'] } },
    reader: { topics: { orders: ['consume'] }, groups: { export: ['consume'] } },
  });
  await cluster.addNamesrv();
  await cluster.addBroker();
  await cluster.createTopic({ name: topic });
});
afterAll(() => cluster.destroy());

test('the plain rights are enough to send, to decide a transaction, and to read and commit', async () => {
  const [producer, consumer] = [new Producer(as('writer')), new PullConsumer(as('reader'))];
  await consumer.assign(topic, { group: 'export', from: 'latest' });
  await producer.commit((await producer.prepare({ topic, body: 'paid' })).handle);
  expect(bodiesOf(await pollFor(consumer, 1))).toEqual(['paid']);
  await consumer.commit();
  await Promise.all([producer.close(), consumer.close()]);
});

test('a missing right or a wrong password is an error, and not a wait', async () => {
  const patient = { sendMsgTimeout: 1_000_000 };
  const stranger = new Producer({ ...as('writer'), ...patient, password: 'wrong' });
  const [producer, consumer] = [new Producer({ ...as('reader'), ...patient }), new PullConsumer(as('writer'))];
  await expect(stranger.send({ topic, body: '' })).rejects.toMatchObject(code('UNAUTHENTICATED'));
  await expect(producer.send({ topic, body: '', orderKey: 'k' })).rejects.toMatchObject(code('PERMISSION_DENIED'));
  await expect(producer.checkTransactions(topic, () => 'commit').done).rejects.toMatchObject(code('PERMISSION_DENIED'));
  await consumer.assign(topic);
  await expect(consumer.poll({ timeoutMs: Infinity })).rejects.toMatchObject(code('PERMISSION_DENIED'));
  await Promise.all([stranger.close(), producer.close(), consumer.close()]);
});
