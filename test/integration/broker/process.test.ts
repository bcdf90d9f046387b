import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';
import { parseAddress } from '../../../services/runtime/address';
import { bodiesOf, message, WireClient } from '../../support/broker/broker-client';
import { startCluster, type TestCluster } from '../../support/cluster';
import { eventually } from '../../support/eventually';

let cluster: TestCluster;
beforeAll(async () => void (cluster = await startCluster()));
afterAll(() => cluster.destroy());

const broker = () => new WireClient(cluster.channel(cluster.brokers[0].address));
const namesrv = () => new WireClient(cluster.channel(cluster.namesrv));
const metric = (name: string, labels = {}) => cluster.brokers[0].metric(`holdmq_broker_${name}`, labels);

/** A relay that can stop passing bytes on while it keeps its connections open. */
async function relayTo(address: string) {
  const sockets: Socket[] = [];
  const server = createServer((near) => {
    const far = connect(parseAddress(address));
    sockets.push(...[near, far].map((socket) => socket.on('error', () => socket.destroy())));
    near.pipe(far).pipe(near);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    address: `127.0.0.1:${(server.address() as AddressInfo).port}`,
    freeze: () => sockets.forEach((socket) => socket.unpipe()),
    close: () => (sockets.forEach((socket) => socket.destroy()), void server.close()),
  };
}

test('a broker without a name says what it needs', async () => {
  const { code, stderr } = await cluster.run(['broker']);
  expect([code, stderr]).toEqual([1, expect.stringContaining('--name and --data-dir')]);
});

test('a segment size above the limit is refused', async () => {
  const { code, stderr } = await cluster.run(['broker', '--segment-size', '2GiB']);
  expect([code, stderr]).toEqual([1, expect.stringMatching(/--segment-size.*at most 1 ?GiB/)]);
});

test('lag is there with no consumer running, follows the filter, and goes with its group', async () => {
  const topic = await cluster.createTopic();
  const queue = { group: 'billing', topic, filter: { tags: 'paid' } };
  const labels = { broker: 'broker-0', group: 'billing', topic };
  await namesrv().call('EnsureSubscription', queue);
  expect(await metric('lag', labels)).toBe(0);
  await broker().send(
    topic,
    ['paid', 'paid', 'other'].map((tag) => message(tag, { tag })),
  );
  expect([await metric('lag', labels), await metric('messages_in_total', { topic })]).toEqual([2, 3]);

  const member = await broker().join(queue);
  const [first] = await member.pull();
  await member.ack(first);
  await member.pull();
  const names = ['lag', 'in_flight', 'messages_out_total', 'pulls_total', 'empty_pulls_total'];
  expect(await Promise.all(names.map((name) => metric(name, labels)))).toEqual([1, 1, 2, 2, 1]);
  expect(await metric('pull_duration_count')).toBe(2);

  member.consumer.stream.cancel();
  await namesrv().call('DeleteGroup', { group: 'billing' });
  await eventually(async () => expect(await metric('lag', labels)).toBeUndefined());
});

test('streams that are opened and cancelled leave nothing behind', async () => {
  const topic = await cluster.createTopic();
  const client = broker();
  const consumers = Array.from({ length: 200 }, () => client.consume());
  for (const consumer of consumers) consumer.pull({ topic, holdMs: 300_000 });
  await eventually(async () => expect(await metric('held_pulls')).toBe(200));
  for (const { stream } of consumers) stream.cancel();
  await eventually(async () => expect([await metric('held_pulls'), await metric('open_streams')]).toEqual([0, 0]));
});

test('on SIGTERM a broker answers its holds and exits cleanly, despite an idle stream and a frozen client', async () => {
  const topic = await cluster.createTopic();
  const client = broker();
  await client.send(topic, ['kept']);
  client.open('SendStream');
  const held = client.consume().pull({ topic, offset: 1, holdMs: 300_000 });
  const relay = await relayTo(cluster.brokers[0].address);
  new WireClient(cluster.channel(relay.address)).consume().pull({ topic, offset: 1, holdMs: 300_000 });
  await eventually(async () => expect(await client.heldPulls()).toBe(2));
  relay.freeze();
  expect(await cluster.brokers[0].stop().finally(relay.close)).toBe(0);
  expect(await held).toMatchObject({ status: 'PULL_STATUS_NO_NEW_MESSAGE' });
  await cluster.brokers[0].start();
  expect(bodiesOf(await broker().pull(topic))).toEqual(['kept']);
  expect(cluster.brokers[0].log.filter((line) => !line.includes('"level":"info"'))).toEqual([]);
});
