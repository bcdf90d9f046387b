import { Admin, Producer } from '../../../services';
import { startCluster, type TestCluster } from '../../support/cluster';
import { testEnvironment } from '../../support/environment';
import { FaultyProxy } from '../../support/proxy';

let cluster: TestCluster;
let proxy: FaultyProxy;
let admin: Admin;

/** A topic whose one message is on broker-1, which hears from namesrv through the proxy, and a group without topics. */
async function placeWithOneMessage(name: string) {
  await Promise.all([admin.topics.create(name, { queues: 1 }), admin.groups.create(name)]);
  await admin.brokers.drain('broker-0');
  const producer = new Producer({ namesrv: cluster.namesrv });
  expect(await producer.send({ topic: name, body: 'unread' })).toMatchObject({ broker: 'broker-1' });
  await producer.close();
}

beforeAll(async () => {
  [cluster, proxy] = await Promise.all([startCluster(), FaultyProxy.start()]);
  proxy.target = cluster.namesrv;
  await cluster.addBroker(['--namesrv', proxy.address]);
  admin = new Admin({ namesrv: cluster.namesrv, logger: testEnvironment().logger });
});

afterAll(async () => {
  await admin.close();
  await Promise.all([cluster.destroy(), proxy.close()]);
});

test('progress that is read while a group subscribes covers the new topic on every broker, or on none', async () => {
  for (let round = 0; round < 30; round++) {
    const name = `race-${round}`;
    await placeWithOneMessage(name);
    const watch = async () => {
      for (;;) {
        const { lag, queues } = await admin.groups.progress(name);
        if (queues.length > 0) return lag;
      }
    };
    const [, ...lags] = await Promise.all([admin.groups.subscribe(name, name), watch(), watch(), watch()]);
    expect(lags).not.toContain(0);
  }
});

test('a broker that has not heard of a group makes its lag unknown, not 0, and does not retire', async () => {
  await placeWithOneMessage('late');
  await admin.brokers.resume('broker-0');
  const stop = new AbortController();
  const sealing = admin.brokers.retire('broker-1', { signal: stop.signal, onProgress: () => stop.abort('sealed') });
  await expect(sealing).rejects.toBe('sealed');
  for (const { name } of await admin.topics.list()) {
    if (name !== 'late') await admin.topics.delete(name);
  }

  proxy.dropAnswers();
  await admin.groups.subscribe('newcomer', 'late');
  const signal = AbortSignal.abort();
  const [{ lag }] = await Promise.all([
    admin.groups.progress('newcomer'),
    expect(admin.brokers.retire('broker-1', { signal })).rejects.toThrow(),
  ]);
  // The true lag is possible too, once the broker has noticed the silence and dialled again.
  expect([null, 1]).toContain(lag);
});
