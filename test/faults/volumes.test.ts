import { cpSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Admin, Producer, PushConsumer } from '../../services';
import { KIB, MIB } from '../../services/protocol/limits';
import { message, WireClient } from '../support/broker/broker-client';
import { startCluster, type TestCluster } from '../support/cluster';
import { eventually } from '../support/eventually';

let cluster: TestCluster;
const clients: { close(): unknown }[] = [];
beforeEach(async () => void (cluster = await startCluster({ brokers: 0 })));
afterEach(async () => {
  try {
    for (const client of clients.splice(0)) await client.close();
  } finally {
    await cluster.destroy();
  }
});

const closing = <Client extends { close(): unknown }>(client: Client) => (clients.push(client), client);
const wire = (address: string) => new WireClient(cluster.channel(address));
const producer = () => closing(new Producer({ namesrv: cluster.namesrv, sendMsgTimeout: 60_000 }));
const route = async (name: string) =>
  (await wire(cluster.namesrv).call('DescribeCluster')).brokers.find((broker) => broker.name === name);

/** Resolves with the ids that the group "g" has been handed so far. */
async function consume(topic: string) {
  const ids: string[] = [];
  const consumer = closing(new PushConsumer({ namesrv: cluster.namesrv, group: 'g' })).subscribe(topic);
  await consumer.start(({ messageId }) => void ids.push(messageId));
  return ids;
}

describe('a full disk', () => {
  const BODY = Buffer.alloc(64 * KIB);

  /** A broker whose data directory is a file system of 32 MiB, which no other process can see. It needs Linux. */
  async function addSmallBroker() {
    const dataDir = cluster.dataDir(0);
    mkdirSync(dataDir);
    const script = 'mount -t tmpfs -o size=32m tmpfs "$0" && exec "$@"';
    const broker = await cluster.addBroker([], { through: ['unshare', '-Urm', 'sh', '-c', script, dataDir] });
    return { broker, volume: `/proc/${broker.pid}/root${dataDir}` };
  }

  /** Sends straight to a broker until it refuses. Resolves with the ids that it stored. */
  async function sendUntilFull(client: WireClient, topic: string) {
    const ids: string[] = [];
    const fillUp = async () => {
      for (;;) {
        const messageId = `direct-${ids.length}`;
        expect((await client.send(topic, [message(BODY, { messageId })])).status).toBe('SEND_STATUS_OK');
        ids.push(messageId);
      }
    };
    await expect(fillUp()).rejects.toMatchObject({ code: 'DISK_FULL' });
    return ids;
  }

  test('sends go to another broker, consumers drain it, and it takes sends again without a restart', async () => {
    const { broker } = await addSmallBroker();
    await cluster.addBroker();
    const topic = await cluster.createTopic();
    await wire(cluster.namesrv).call('EnsureSubscription', { group: 'g', topic });
    const [sender, small] = [producer(), wire(broker.address)];
    const send = (count: number) =>
      Promise.all(Array.from({ length: count }, () => sender.send({ topic, body: BODY })));

    // The producer alone fills it, and meets the first refusal itself.
    const sent = [];
    while ((await route('broker-0')).writable) sent.push(...(await send(32)));
    const elsewhere = await send(32);
    expect(elsewhere.map((result) => result.broker)).toEqual(Array(32).fill('broker-1'));
    await expect(small.send(topic, ['x'])).rejects.toMatchObject({ code: 'DISK_FULL' });
    await eventually(async () => {
      const { problems } = await small.call('DescribeBroker');
      expect(problems).toContainEqual(expect.objectContaining({ problem: expect.stringContaining('"g"') }));
    });

    const received = await consume(topic);
    const ids = [...sent, ...elsewhere].map(({ messageId }) => messageId).sort();
    await eventually(() => expect(received.toSorted()).toEqual(ids));
    await eventually(async () => expect((await send(8)).map((result) => result.broker)).toContain('broker-0'));
    expect(broker.log.filter((line) => line.includes('"Started"'))).toHaveLength(1);
  });

  test('when another program takes the last byte, acks still work and nothing stored is lost', async () => {
    const { broker, volume } = await addSmallBroker();
    const topic = await cluster.createTopic();
    const small = wire(broker.address);
    await small.send(topic, [message('before', { messageId: 'before' })]);
    const hog = join(volume, 'hog');
    expect(() => writeFileSync(hog, Buffer.alloc(32 * MIB))).toThrow('ENOSPC');
    const stored = ['before', ...(await sendUntilFull(small, topic))];

    const received = await consume(topic);
    await eventually(async () => expect(await small.progress('g')).toMatchObject({ lag: 0 }));
    expect(received).toEqual(stored);
    rmSync(hog);
    await eventually(() => small.send(topic, [message('after', { messageId: 'after' })]));
    await eventually(() => expect(received).toEqual([...stored, 'after']));
  });
});

describe.each([
  ['is lost', false, 'empty'],
  ['is put back to a snapshot', true, 'older copy'],
])("a broker's volume that %s", (_what, restore, reason) => {
  test('is reported and can be taken back in, and a running group skips none of its new messages', async () => {
    const broker = await cluster.addBroker();
    const topic = await cluster.createTopic({ queues: 2 });
    const [dataDir, snapshot] = [cluster.dataDir(0), join(cluster.directory, 'snapshot')];
    const [sender, received] = [producer(), await consume(topic)];
    const sendAndReceive = async (count: number) => {
      const sends = Array.from({ length: count }, (_, at) => sender.send({ topic, body: 'x', orderKey: `k${at}` }));
      const ids = (await Promise.all(sends)).map(({ messageId }) => messageId);
      await eventually(() => expect(received).toEqual(expect.arrayContaining(ids)));
    };

    await sendAndReceive(10);
    broker.freeze();
    cpSync(dataDir, snapshot, { recursive: true });
    broker.thaw();
    await sendAndReceive(50);
    expect(await broker.stop()).toBe(0);
    rmSync(dataDir, { recursive: true });
    if (restore) cpSync(snapshot, dataDir, { recursive: true });
    await (await broker.start()).ready();

    expect(await route('broker-0')).toMatchObject({ state: 'BROKER_STATE_QUARANTINED', writable: false });
    expect((await cluster.run(['doctor'])).stdout).toMatch(new RegExp(`${reason}[^]*holdmq broker accept broker-0`));
    expect(await cluster.run(['broker', 'accept', 'broker-0', '--force'])).toMatchObject({ code: 0 });

    // These take offsets that the group has acknowledged on the old volume.
    await sendAndReceive(20);
    const admin = closing(new Admin({ namesrv: cluster.namesrv }));
    await eventually(async () => expect((await admin.groups.progress('g')).lag).toBe(0));
  });
});
