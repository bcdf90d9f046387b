import { constants } from 'node:os';
import { tombstoneKeys } from '../../../../services/protocol/tombstones';
import { batch, groupSpec, numbered, specs, subscription, topicSpec } from '../../../support/store/contents';
import { StoreRig } from '../../../support/store/rig';

const large = (ids: string[]) => ids.map((messageId) => ({ messageId, body: Buffer.alloc(1000) }));
const diskFull = expect.objectContaining({ code: 'DISK_FULL' });

const deletionOf = (name: string, atMs: number, awaitedBrokers: string[] = []) =>
  specs([topicSpec(name, { version: 2, deleted: true, deletion: { atMs, awaitedBrokers } })]);

const checkpointBytes = (rig: StoreRig) => rig.disk.contentOf('index/checkpoint').length;

describe('a deletion that comes late', () => {
  test('keeps the messages, timers and transactions in a topic of their own, past any retention', async () => {
    const rig = await StoreRig.start();
    const deletedAtMs = rig.clock.nowMs();
    rig.clock.startMs += 1;
    await rig.sendEach([...large(numbered('m', 10)), { messageId: 'timer', deliverAtMs: deletedAtMs + 60_000 }]);
    rig.store.append(batch('orders', 1, ['prepared'], { transactional: true }));
    const [kept] = rig.store.applySpecs(deletionOf('orders', deletedAtMs));
    expect(kept).toMatchObject({
      name: expect.stringMatching(/^orders\.kept-\w{8}$/),
      writeDisabled: true,
      keptFrom: { topic: 'orders', broker: 'broker-0', deletedAtMs },
    });
    expect(await rig.ids(rig.queue(kept.id))).toEqual(numbered('m', 10));

    for (const recovery of ['by replay', 'by checkpoint']) {
      await rig.crash();
      await rig.pass(1000 * 24 * 3_600_000);
      expect([recovery, await rig.ids(rig.queue(kept.id))]).toEqual([recovery, [...numbered('m', 10), 'timer']]);
    }
    expect(rig.store.specs.topics()).toEqual([kept]);
    expect(rig.store.transactions.open()).toMatchObject([{ topicId: kept.id, messageId: 'prepared' }]);

    expect(rig.store.applySpecs(specs([{ ...kept, deleted: true }]))).toEqual([]);
    await rig.pass(3_600_000);
    expect(rig.segmentPaths()).toHaveLength(1);
  });

  test.each([
    ['at the moment of the deletion', { afterMs: 0, awaited: [], aheadMs: 0 }, 0],
    ['just after a deletion that did not wait for this broker', { afterMs: 1, awaited: ['other'], aheadMs: 0 }, 1],
    ['while the deletion waited for this broker', { afterMs: 2000, awaited: ['broker-0'], aheadMs: 0 }, 0],
    ['after the deletion had stopped waiting', { afterMs: 2001, awaited: ['broker-0'], aheadMs: 0 }, 1],
    ['after it, by a clock that is an hour behind', { afterMs: 1, awaited: [], aheadMs: 3_600_000 }, 1],
    ['before it, by a clock that is an hour ahead', { afterMs: -1, awaited: [], aheadMs: -3_600_000 }, 0],
  ])('judges a message stored %s', async (_when, { afterMs, awaited, aheadMs }, keptTopics) => {
    const rig = await StoreRig.start();
    await rig.send(['m']);
    const deletion = deletionOf('orders', rig.clock.nowMs() - afterMs + aheadMs, awaited);
    expect(rig.store.applySpecs(deletion, { namesrvAheadMs: aheadMs })).toHaveLength(keptTopics);
  });
});

test('a newer copy of a group that merely lacks a subscription does not end it', async () => {
  const rig = await StoreRig.start();
  await rig.send(numbered('m', 3));
  rig.store.applySpecs(specs([], [groupSpec('billing', [], { version: 2, paused: true })]));
  await rig.pass(100 * 3_600_000);
  expect([rig.store.specs.group('billing').paused, await rig.ids()]).toEqual([true, numbered('m', 3)]);
});

describe('a checkpoint', () => {
  test('does not grow with the number of segments', async () => {
    const rig = await StoreRig.start();
    await rig.sendEach(large(numbered('m', 20)));
    const early = checkpointBytes(rig);
    await rig.sendEach(large(numbered('m', 800, 20)));
    expect(rig.segmentPaths().length).toBeGreaterThan(200);
    expect(checkpointBytes(rig)).toBeLessThan(early + 20);
    await rig.crash();
    expect([await rig.ids(), rig.store.describe().problems]).toEqual([numbered('m', 820), []]);
  });

  test('does not grow with the number of deleted topics, groups and subscriptions', async () => {
    const rig = await StoreRig.start();
    await rig.restart();
    const early = checkpointBytes(rig);
    for (const name of numbered('job', 50)) {
      const billing = groupSpec('billing', [subscription(name)]);
      rig.store.applySpecs(specs([topicSpec(name)], [groupSpec(name, [subscription('orders')]), billing]));
      rig.store.append(batch(name, 0, ['m'], { producerId: 'producer', sequence: 1 }));
      const { topics } = deletionOf(name, rig.clock.nowMs());
      const unsubscriptions = [{ topicId: name, version: 0 }];
      const groups = [groupSpec(name, [], { deleted: true }), groupSpec('billing', [], { unsubscriptions })];
      rig.store.applySpecs(specs(topics, groups));
      rig.store.applySpecs(specs([]), { collected: [...topics, ...groups].flatMap(tombstoneKeys) });
    }
    await rig.crash();
    expect(checkpointBytes(rig)).toBeLessThan(early + 100);
  });

  test.each([
    ['with its index left', false, 'a missing segment'],
    ['together with its index', true, 'whose content is unknown'],
  ])('still shows that a segment in the middle is missing, %s', async (_how, losesIndex, report) => {
    const rig = await StoreRig.start();
    await rig.sendEach(large(numbered('m', 20)));
    await rig.store.close();
    const path = rig.segmentPaths()[2];
    const left = numbered('m', 20).filter((id) => !new RegExp(`${id}(?!\\d)`).test(rig.disk.contentOf(path)));
    rig.disk.replace(path, undefined);
    if (losesIndex) rig.disk.replace(path.replace('commitlog', 'index').replace('.log', '.index'), undefined);
    await rig.open();
    expect([await rig.ids(), rig.problems('STORE_DAMAGED')]).toEqual([left, [expect.stringContaining(report)]]);
  });
});

describe('a short retention', () => {
  async function trickle(rig: StoreRig) {
    for (let second = 0; second < 30; second++) {
      await rig.send([`m${second}`]);
      await rig.pass(0);
    }
  }

  test.each([
    ['is idle', []],
    ['has a message that its group has not read', [{ messageId: 'unread', body: Buffer.alloc(3000) }]],
  ])('seals no segment while its topic %s', async (_state, drafts) => {
    const rig = await StoreRig.start({ segmentBytes: 2 ** 20 });
    rig.store.applySpecs(specs([topicSpec('brief', { retentionMs: 1000 })], [groupSpec('g', [subscription('brief')])]));
    await rig.sendEach(drafts, 'brief');
    const before = rig.segmentPaths();
    await trickle(rig);
    expect(rig.segmentPaths()).toEqual(before);
  });

  test('has its messages deleted within seconds on a quiet broker, and no others', async () => {
    const rig = await StoreRig.start({ segmentBytes: 2 ** 20 });
    rig.store.applySpecs(specs([topicSpec('brief', { retentionMs: 1000 })]));
    await rig.send(['lasting']);
    await rig.send(['brief'], 'brief');
    for (let second = 0; second < 3; second++) await rig.pass(0);
    expect([await rig.ids(rig.queue('brief')), await rig.ids()]).toEqual([[], ['lasting']]);
  });
});

test('a topic can be deleted to free a disk on which not even an acknowledgement fits', async () => {
  const rig = await StoreRig.start({ totalBytes: 2 ** 22, segmentBytes: undefined });
  await rig.sendEach(large(numbered('m', 1500)));
  const acknowledgeAll = () => {
    for (let offset = 0; offset < 1500; offset++) {
      rig.store.groups.ack([{ cursor: rig.cursor(), ranges: [offset, offset + 1] }]);
      rig.disk.foreignBytes += rig.disk.space().freeBytes;
    }
  };
  expect(acknowledgeAll).toThrow(diskFull);
  rig.store.applySpecs(deletionOf('orders', rig.clock.nowMs()));
  await rig.pass(0);
  await rig.pass(0);
  expect([rig.store.full, rig.fatal, rig.store.describe().logBytes < 20_000]).toEqual([false, [], true]);
});

test('an exceeded quota, which Node gives only as an errno, is a full disk and no failure', async () => {
  const rig = await StoreRig.start();
  await rig.send(numbered('m', 10));
  rig.disk.outOfSpaceError = Object.assign(new Error('Unknown system error'), {
    code: 'UNKNOWN',
    errno: -constants.errno.EDQUOT,
  });
  rig.disk.foreignBytes = rig.disk.space().freeBytes;
  expect(() => rig.store.append(batch('orders', 0, ['refused']))).toThrow(diskFull);
  rig.store.groups.ack([{ cursor: rig.cursor(), ranges: [0, 4] }]);
  await rig.pass(0);
  expect([rig.store.full, rig.cursor().floor, rig.fatal]).toEqual([true, 4, []]);
  rig.disk.foreignBytes = 0;
  await rig.pass(0);
  expect(await rig.send(['again'])).toBe(10);
});

test('every start marks the directory as format 2, where 0.1.0 looks first', async () => {
  const rig = await StoreRig.start();
  await rig.restart();
  const FORMAT_AT = 12;
  expect(rig.disk.contentOf(rig.segmentPaths().at(-1)).readUInt32LE(FORMAT_AT)).toBe(2);
});
