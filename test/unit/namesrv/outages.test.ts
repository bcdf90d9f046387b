import { SETTLE_MS, SpecStage } from '../../support/namesrv/spec-stage';
import { SpecWorkload } from '../../support/namesrv/spec-workload';

const { SEED, SEEDS = '12' } = process.env;
const seeds = SEED ? [Number(SEED)] : Array.from({ length: Number(SEEDS) }, (_, index) => index + 1);
const billing = { group: 'billing', topic: 'orders' };
let stage: SpecStage;

const createTopic = async (topic: string, settings = {}) =>
  (await stage.call('CreateTopic', { topic, settings })).topic;
const describeCluster = () => stage.call('DescribeCluster');
const findings = async () => (await stage.admin().diagnose()).map(({ problem }) => problem);
const setState = (broker: string, state: string) =>
  stage.call('SetBrokerState', { broker, state: `BROKER_STATE_${state}` });

/** Leaves namesrv with nothing but what the returning broker knows. */
async function swap(leaving, returning) {
  await leaving.stop();
  await stage.loseRegistry();
  await stage.start(returning);
  await stage.pass(SETTLE_MS);
}

async function bringBack(broker) {
  await stage.start(broker);
  await stage.pass(SETTLE_MS);
}

beforeEach(() => void (stage = new SpecStage(1)));

test(
  'no order of changes, outages and restarts undoes a change or loses a message',
  async () => {
    const reached = { changesOnOldSpecs: 0, lateSends: 0, owedMessages: 0 };
    for (const seed of seeds) {
      stage = new SpecStage(seed, seed % 3 === 0 ? 2 : 1);
      const workload = new SpecWorkload(stage);
      try {
        await stage.run(seed % 2 === 0 ? ['a', 'b'] : ['a', 'b', 'c'], () =>
          workload.play(5).then(() => workload.check()),
        );
      } catch (error) {
        error.message = `Seed ${seed}: ${error.message}`;
        throw error;
      }
      for (const key of Object.keys(reached)) reached[key] += workload.reached[key];
    }
    for (const count of Object.values(reached)) expect(count).toBeGreaterThanOrEqual(Math.floor(seeds.length / 2));
  },
  30_000 + 5000 * seeds.length,
);

test('sends to a topic that was deleted and made again are kept, and a conflict until they are deleted', () =>
  stage.run(['a', 'b'], async (a, b) => {
    await createTopic('orders');
    await a.stop();
    await stage.call('DeleteTopic', { topic: 'orders' });
    const second = await createTopic('orders');
    await swap(b, a);
    await stage.send(a, 'orders', 'late');
    await bringBack(b);

    const { topics, problems } = await describeCluster();
    expect(topics).toMatchObject([second, { keptFrom: { topic: 'orders', broker: 'a' } }]);
    const kept = topics[1];
    expect(problems).toMatchObject([{ code: 'CONFLICT', remedy: expect.stringContaining(`delete ${kept.name}`) }]);
    expect(await findings()).toEqual([expect.stringContaining('after its deletion')]);
    await stage.send(a, 'orders', 'new');
    expect([await stage.messageIds(a, kept.id), await stage.messageIds(a, second.id)]).toEqual([['late'], ['new']]);
    await stage.call('DeleteTopic', { topic: kept.name });
    expect(await describeCluster()).toMatchObject({ topics: [second], problems: [] });
  }));

test('a broker that stored nothing after a deletion carries it out without a word', () =>
  stage.run(['a', 'b'], async (a) => {
    await createTopic('orders');
    await stage.send(a, 'orders', 'early');
    a.kill();
    await stage.pass(500);
    await stage.call('DeleteTopic', { topic: 'orders' });
    await bringBack(a);
    expect(await describeCluster()).toMatchObject({ topics: [], problems: [] });
  }));

test('a change to a group spares a subscription that only an absent broker knows, and so does retention', () =>
  stage.run(['a', 'b'], async (a, b) => {
    const { id: topicId } = await createTopic('orders', { retentionMs: 1000 });
    await stage.call('UpdateGroup', { group: 'billing', create: true });
    await a.stop();
    const { group } = await stage.call('EnsureSubscription', billing);
    await swap(b, a);
    await stage.send(a, 'orders', 'unread');
    await stage.call('UpdateGroup', { group: 'billing', paused: true });
    await stage.pass(60_000);
    expect((await describeCluster()).problems).toMatchObject([
      { code: 'RETENTION_HELD', remedy: expect.stringContaining('retire b') },
    ]);
    expect(await findings()).toContainEqual(expect.stringContaining('no broker deletes any message'));
    await bringBack(b);
    expect(await describeCluster()).toMatchObject({
      groups: [{ paused: true, subscriptions: [{ topicId }] }],
      problems: [],
    });
    expect(await stage.messageIds(a, topicId, group.id)).toEqual(['unread']);
  }));

test('retention waits for a broker that joined while the first one back was away', () =>
  stage.run(['a'], async (a) => {
    const { id: topicId } = await createTopic('orders', { retentionMs: 20_000 });
    await stage.send(a, 'orders', 'unread');
    await a.stop();
    const b = stage.addBroker('b');
    await bringBack(b);
    await stage.call('UpdateGroup', { group: 'billing', create: true });
    const { group } = await stage.call('EnsureSubscription', billing);
    await stage.pass(60_000);
    await b.stop();
    await stage.loseRegistry();
    await stage.start(a);
    await stage.pass(7000);
    await bringBack(b);
    expect(await stage.messageIds(a, topicId, group.id)).toEqual(['unread']);
  }));

test('subscribing again on old specs neither skips the backlog nor replaces the filter', () =>
  stage.run(['a', 'b'], async (a, b) => {
    const { id: topicId } = await createTopic('orders');
    await stage.call('UpdateGroup', { group: 'billing', create: true });
    await a.stop();
    const { group } = await stage.call('EnsureSubscription', billing);
    await stage.send(b, 'orders', 'on b');
    await swap(b, a);
    await stage.send(a, 'orders', 'on a');
    await stage.call('EnsureSubscription', { ...billing, start: stage.latestMarks(topicId), filter: { tags: 'x' } });
    await bringBack(b);
    const [{ filter }] = group.subscriptions;
    expect((await describeCluster()).groups).toMatchObject([{ subscriptions: [{ filter }] }]);
    const owed = [await stage.messageIds(a, topicId, group.id), await stage.messageIds(b, topicId, group.id)];
    expect(owed).toEqual([['on a'], ['on b']]);
  }));

test('a broker that has not yet noticed that it is cut off deletes nothing that a new group is owed', () =>
  stage.run(['a', 'b'], async (a) => {
    const { id: topicId } = await createTopic('orders', { retentionMs: 1 });
    const heal = stage.cutOff(a);
    const { group } = await stage.call('EnsureSubscription', billing);
    await stage.send(a, 'orders', 'owed');
    await stage.pass(SETTLE_MS);
    heal();
    await stage.pass(SETTLE_MS);
    expect(await stage.messageIds(a, topicId, group.id)).toEqual(['owed']);
  }));

test('retention resumes once a broker that never returns is retired', () =>
  stage.run(['a', 'b'], async (a, b) => {
    const { id } = await createTopic('orders', { retentionMs: 1000 });
    await a.stop();
    await swap(b, a);
    await stage.send(a, 'orders', 'expired');
    for (const state of ['SEALED', 'RETIRED']) await setState('b', state);
    await stage.pass(SETTLE_MS);
    expect([await stage.messageIds(a, id), (await describeCluster()).problems]).toEqual([[], []]);
  }));

test('order keys leave a retired broker also in a topic that namesrv did not know then', () =>
  stage.run(['a', 'b', 'c'], async (a, b, c) => {
    await Promise.all([a.stop(), c.stop()]);
    await createTopic('orders');
    await swap(b, a);
    for (const state of ['SEALED', 'RETIRED']) await setState('c', state);
    await bringBack(b);
    const [{ orderSlots }] = (await describeCluster()).topics;
    expect(new Set(orderSlots.map(({ broker }) => broker))).toEqual(new Set(['a', 'b']));
  }));

describe('a tombstone', () => {
  async function replaceEverything() {
    await stage.call('UpdateGroup', { group: 'audit', unsubscribe: ['refunds'] });
    await stage.call('DeleteGroup', billing);
    await stage.call('DeleteTopic', { topic: 'orders' });
    const second = await createTopic('orders');
    await stage.pass(SETTLE_MS);
    return second;
  }

  async function setUp() {
    for (const topic of ['orders', 'refunds']) await createTopic(topic);
    await stage.call('EnsureSubscription', billing);
    await stage.call('EnsureSubscription', { group: 'audit', topic: 'refunds' });
  }

  const tombstonesOn = (broker) => {
    const { topics, groups } = stage.storeOf(broker).specs.all();
    const deleted = [...topics, ...groups].filter((spec) => spec.deleted);
    return deleted.length + groups.flatMap(({ unsubscriptions }) => unsubscriptions).length;
  };

  test.each([1, 2])('stays until every broker has it, and no longer, with %d namesrv', (replicas) => {
    stage = new SpecStage(1, replicas);
    return stage.run(['a', 'b'], async (a, b) => {
      await setUp();
      await b.stop();
      await replaceEverything();
      expect(tombstonesOn(a)).toBe(3);
      await bringBack(b);
      expect([tombstonesOn(a), tombstonesOn(b)]).toEqual([0, 0]);
    });
  });

  test('does not wait for a retired broker, which brings nothing back when it returns', () =>
    stage.run(['a', 'b'], async (a, b) => {
      await setUp();
      for (const state of ['SEALED', 'RETIRED']) await setState('b', state);
      await b.stop();
      await replaceEverything();
      expect(tombstonesOn(a)).toBe(0);
      const { topics, groups } = await describeCluster();
      await swap(a, b);
      await bringBack(a);
      await setState('b', 'ACTIVE');
      await b.stop();
      await bringBack(b);
      expect(await describeCluster()).toMatchObject({ topics, groups: [{ id: groups[0].id, subscriptions: [] }] });
    }));

  test('is made again for a restored volume, whose messages are kept for the operator', () =>
    stage.run(['a', 'b'], async (a, b) => {
      await setUp();
      await stage.send(b, 'orders', 'in the snapshot');
      const snapshot = b.disk.snapshot();
      const second = await replaceEverything();
      await b.stop();
      b.disk = snapshot;
      // namesrv logs the quarantine as an error, which would end the simulation.
      jest.spyOn(stage.namesrvs[0].process.logger, 'error').mockReturnValue();
      await bringBack(b);
      const { topics, groups, problems } = await describeCluster();
      expect(topics).toMatchObject([second, { keptFrom: { topic: 'orders' } }, { name: 'refunds' }]);
      expect(groups).toMatchObject([{ name: 'audit', subscriptions: [] }]);
      expect(problems).toMatchObject([{ code: 'BROKER_QUARANTINED' }, { code: 'CONFLICT' }]);
      expect(await stage.messageIds(b, topics[1].id)).toEqual(['in the snapshot']);
    }));
});

test('a refused twin takes no sends, also while namesrv is away, until it is taken in', () =>
  stage.run(['a'], async (a) => {
    await createTopic('orders');
    const twin = stage.addBroker('twin', 'a');
    twin.disk = a.disk.snapshot();
    await stage.send(a, 'orders', 'after the copy');
    await stage.pass(3000);
    await bringBack(twin);
    const refusal = { code: 'NOT_WRITABLE', problem: expect.stringContaining('Two brokers have the name') };
    await expect(stage.send(twin, 'orders', 'refused')).rejects.toMatchObject(refusal);
    await stage.namesrvs[0].stop();
    await stage.pass(SETTLE_MS);
    await expect(stage.send(twin, 'orders', 'refused')).rejects.toMatchObject(refusal);
    expect(twin.isReady).toBe(false);

    await a.stop();
    await bringBack(stage.namesrvs[0]);
    await expect(stage.send(twin, 'orders', 'taken')).resolves.toBeDefined();
  }));

test('a broker whose disk has no room for a change keeps running, and stores it once there is', () =>
  stage.run(['a', 'b'], async (a) => {
    await createTopic('orders');
    const groups = Array.from({ length: 3 }, (_, index) => `group-${index}`);
    a.disk.foreignBytes = 2 ** 40;
    for (const group of groups) await stage.call('EnsureSubscription', { group, topic: 'orders' });
    expect([a.isReady, stage.storeOf(a).specs.groups()]).toEqual([true, []]);
    a.disk.foreignBytes = 0;
    await stage.pass(SETTLE_MS);
    expect(stage.storeOf(a).specs.groups()).toHaveLength(groups.length);
    await stage.send(a, 'orders', 'again');
  }));
