import { setTimeout as work } from 'node:timers/promises';
import { deferred } from '../../../services/runtime/deferred';
import { startCluster } from '../../support/cluster';
import { Clients, numbered } from '../../support/consumers';
import { eventually } from '../../support/eventually';

let clients: Clients;
beforeAll(async () => (clients = new Clients(await startCluster({ brokers: 2 }))));
afterAll(() => clients.close());

test("a consumer with a backlog goes on with one broker's messages when the other is killed", async () => {
  const { topic, group } = await clients.topic(4);
  const sent = await clients.send(topic, numbered(4000), (body) => ({ orderKey: body }));
  const onSurvivor = (messages: readonly { broker: string }[]) =>
    messages.filter(({ broker }) => broker === 'broker-1');
  const killed = deferred();
  // By the message that waits for the kill, the quick ones have made the consumer read further ahead than the later,
  // slower ones would.
  const waitsAt = 2000;
  let handled = 0;
  const handler = () => ++handled >= waitsAt && killed.promise.then(() => work(1));
  const { seen, sees } = await clients.consume({ topic, group, concurrency: 1, drainTimeoutMs: 0, handler });
  await sees(waitsAt);
  await clients.cluster.brokers[0].kill();
  killed.resolve();
  await eventually(() => expect(onSurvivor(seen).length).toBe(onSurvivor(sent).length));
});
