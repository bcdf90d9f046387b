import { PullConsumer } from '../../../services';
import { startCluster } from '../../support/cluster';
import { bodies, Clients } from '../../support/consumers';

let clients: Clients;
const refusal = { code: 'INVALID_FILTER', remedy: expect.stringContaining('"paid || refunded"') };

beforeAll(async () => void (clients = new Clients(await startCluster())));
afterAll(() => clients.close());

test("every way to subscribe refuses a mistaken tag filter, and the group's filter and backlog stay", async () => {
  const { admin, cluster } = clients;
  const { topic, group } = await clients.topic();
  await admin.groups.subscribe(group, topic, { filter: 'paid' });
  await clients.send(topic, ['1', '2'], () => ({ tag: 'paid' }));
  const filter = 'paid, refunded';
  const reader = new PullConsumer({ namesrv: cluster.namesrv });

  await expect(clients.consume({ topic, group, filter })).rejects.toMatchObject(refusal);
  await expect(clients.consume({ topic, group: 'new', filter })).rejects.toMatchObject(refusal);
  await expect(admin.groups.subscribe('new', topic, { filter })).rejects.toMatchObject(refusal);
  await expect(reader.assign(topic, { filter })).rejects.toMatchObject(refusal);
  await expect(reader.assign(topic, { filter, group: 'new' })).rejects.toMatchObject(refusal);
  await reader.close();
  expect(await admin.groups.progress(group)).toMatchObject({
    lag: 2,
    group: { subscriptions: [{ filter: { tags: 'paid' } }] },
  });
  await expect(admin.groups.get('new')).rejects.toMatchObject({ code: 'GROUP_NOT_FOUND' });
});

test('a list names such a tag, and a group that has the filter takes it as text too', async () => {
  const { topic, group } = await clients.topic();
  const tag = 'Doe, Jane';
  await clients.send(topic, ['Doe', tag], (body) => ({ tag: body }));
  const listed = await clients.consume({ topic, group, filter: { tags: [tag] } });
  await listed.sees(1);
  await listed.consumer.close();
  await clients.send(topic, ['later'], () => ({ tag }));
  const asText = await clients.consume({ topic, group, filter: tag });
  await asText.sees(1);
  expect(bodies([...listed.seen, ...asText.seen])).toEqual([tag, 'later']);
});

test('what Admin describes can be changed and given back', async () => {
  const { admin } = clients;
  const { topic, group } = await clients.topic();
  const info = await admin.groups.subscribe(group, topic, { filter: { tags: ['a=1'] } });
  await admin.groups.subscribe(group, topic, { filter: info.subscriptions[0]!.filter });
  expect(await admin.groups.update(group, { ...info, maxAttempts: 3 })).toMatchObject({ maxAttempts: 3 });
  expect(await admin.topics.update(topic, { ...(await admin.topics.get(topic)), queues: 3 })).toMatchObject({
    queues: 3,
  });
});
