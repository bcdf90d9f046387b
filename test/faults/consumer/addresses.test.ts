import { promises as dns } from 'node:dns';
import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';
import { parseAddress } from '../../../services/runtime/address';
import { startCluster } from '../../support/cluster';
import { bodies, Clients, numbered, sorted } from '../../support/consumers';
import { eventually } from '../../support/eventually';

let clients: Clients;
beforeEach(async () => (clients = new Clients(await startCluster())));
afterEach(async () => {
  await clients.close();
  jest.restoreAllMocks();
});

/** Leads to a server. When that is gone it neither answers nor closes, like the address of a deleted pod, and so it is after `cut`. */
async function podAddress(target: string) {
  const sockets: Socket[] = [];
  const server = createServer((client) => {
    const pod = connect(parseAddress(target));
    for (const socket of [client, pod]) sockets.push(socket.on('error', () => socket.destroy()));
    client.pipe(pod).pipe(client, { end: false });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const close = () => {
    for (const socket of sockets) socket.destroy();
    server.close();
  };
  const cut = () => {
    server.removeAllListeners('connection').on('connection', (client) => sockets.push(client));
    for (const socket of sockets) socket.unpipe();
  };
  return { address: `127.0.0.1:${(server.address() as AddressInfo).port}`, cut, close };
}

test('50 groups follow a broker to a new address while its old one swallows all that is sent to it', async () => {
  const [{ topic, group }, [broker]] = [await clients.topic(1), clients.cluster.brokers];
  const old = await podAddress(broker.address);
  try {
    await broker.stop();
    await (await broker.start('--advertise', old.address)).ready();
    const members = await Promise.all(
      Array.from({ length: 50 }, (_, index) => clients.consume({ topic, group: `${group}-${index}` })),
    );
    await clients.send(topic, ['before']);
    await Promise.all(members.map(({ sees }) => sees(1)));

    await broker.kill();
    await (await broker.start('--listen', `${clients.cluster.host}:0`)).ready();
    await clients.send(topic, ['after'], () => ({ orderKey: 'key' }));
    await eventually(() => expect(members.filter(({ seen }) => !bodies(seen).includes('after'))).toHaveLength(0));
  } finally {
    old.close();
  }
});

test('the messages of a member that reaches namesrv but not the broker go to another', async () => {
  const [{ topic, group }, [broker]] = [await clients.topic(8), clients.cluster.brokers];
  const path = await podAddress(broker.address);
  try {
    await clients.consume({ topic, group, brokerAddresses: { 'broker-0': path.address } });
    const other = await clients.consume({ topic, group });
    await clients.sharedBy(group, 2);
    path.cut();
    await clients.send(topic, numbered(80));
    await other.sees(80);
    expect(sorted(bodies(other.seen))).toEqual(numbered(80));
  } finally {
    path.close();
  }
});

test('names are looked up again, so a namesrv that appears late and a broker that moves are found', async () => {
  const { cluster } = clients;
  const [{ topic, group }, [broker]] = [await clients.topic(1), cluster.brokers];
  const [namesrvPort, brokerPort] = [cluster.namesrv, broker.address].map((address) => parseAddress(address).port);
  const records = new Map([['broker.test', cluster.host]]);
  const lookUp = jest.spyOn(dns, 'lookup').mockImplementation(async (name) => {
    if (!records.has(name)) throw new Error(`getaddrinfo ENOTFOUND ${name}`);
    return [{ address: records.get(name), family: 4 }];
  });
  const names = {
    namesrv: `namesrv.test:${namesrvPort}`,
    brokerAddresses: { 'broker-0': `broker.test:${brokerPort}` },
  };
  const starting = clients.consume({ topic, group, ...names });
  await eventually(() => expect(lookUp).toHaveBeenCalledWith('namesrv.test', expect.anything()));
  records.set('namesrv.test', cluster.host);
  const { seen, sees } = await starting;
  await clients.send(topic, ['before']);
  await clients.drained(group);

  // The record changes only after the consumer has heard that the broker is back, and has tried the old one.
  const newHost = cluster.host.replace(/\d+$/, '1');
  await broker.stop();
  await (await broker.start('--listen', `${newHost}:${brokerPort}`)).ready();
  await clients.send(topic, ['after'], () => ({ orderKey: 'key' }));
  lookUp.mockClear();
  await eventually(() => expect(lookUp).toHaveBeenCalledWith('broker.test', expect.anything()));
  records.set('broker.test', newHost);
  await sees(2);
  expect(bodies(seen)).toEqual(['before', 'after']);
});

test('a new group that asks for the latest message replays nothing, also after its broker has restarted', async () => {
  const [{ topic, group }, [broker]] = [await clients.topic(1), clients.cluster.brokers];
  await clients.send(topic, ['old']);
  await broker.stop();
  await (await broker.start()).ready();
  const { consumer } = await clients.consume({ topic, group, from: 'latest' });
  await consumer.close();
  await broker.kill();
  await (await broker.start()).ready();
  await clients.send(topic, ['new'], () => ({ orderKey: 'key' }));
  const { seen } = await clients.consume({ topic, group, from: 'latest' });
  await clients.drained(group);
  expect(bodies(seen)).toEqual(['new']);
});
