import { TIMING } from '../../../services/protocol/timing';
import { startCluster } from '../../support/cluster';
import { bodies, Clients, numbered } from '../../support/consumers';

let clients: Clients;
beforeAll(async () => (clients = new Clients(await startCluster())));
afterAll(() => clients.close());

test('handlers that never yield, for longer in all than a lease lasts, do not cost their consumer its leases', async () => {
  const { topic, group } = await clients.topic(1);
  await clients.send(topic, numbered(1000));
  const epochs = new Set<number>();
  let blockUntilMs: number | undefined;
  const handler = (_, { epoch }) => {
    epochs.add(epoch);
    blockUntilMs ??= Date.now() + TIMING.silenceMs + 2000;
    if (Date.now() < blockUntilMs) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20);
  };
  const { seen, sees } = await clients.consume({ topic, group, pullBatchSize: 1000, handler });
  await sees(1000);
  await clients.drained(group);
  expect([bodies(seen), epochs.size]).toEqual([numbered(1000), 1]);
});
