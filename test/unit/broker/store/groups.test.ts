import { groupSpec, numbered, readAll, specs, subscription } from '../../../support/store/contents';
import { StoreRig } from '../../../support/store/rig';

const DAY_MS = 24 * 3_600_000;
const TERMS = { holder: 'member', token: 'token', durable: false };
const refusal = (code: string) => expect.objectContaining({ code });

const reset = (rig: StoreRig, generation: number, runId: string, offsets: number[], dropsRetries = false) => {
  const start = [{ broker: 'broker-0', runId, offsets, dropsRetries }];
  rig.store.applySpecs(
    specs([], [groupSpec('billing', [subscription('orders', { generation, start })], { version: generation })]),
  );
};

test('acknowledged ranges, the lease and attempts in place survive a crash, by replay and by checkpoint', async () => {
  const rig = await StoreRig.start();
  await rig.send(numbered('m', 10));
  const { epoch } = rig.store.groups.grant(rig.cursor(), TERMS);
  rig.store.groups.ack(rig.cursor(), [0, 2, 3, 8, 9, 500]);
  rig.store.groups.failInPlace(rig.cursor(), 2, { attempts: 3, dueAtMs: 77, lastError: 'no' });
  await rig.crash();
  await rig.crash();
  await rig.send(['m10']);
  expect(rig.store.groups.leased()).toMatchObject([{ floor: 2, rangeCount: 2, lease: { ...TERMS, epoch } }]);
  expect([...rig.cursor().failures]).toEqual([[2, { attempts: 3, dueAtMs: 77, lastError: 'no' }]]);
  expect((await readAll(rig.store, rig.queue(), { cursor: rig.cursor() })).ids).toEqual(['m2', 'm8', 'm10']);
  expect(rig.store.groups.grant(rig.cursor(), TERMS).epoch).toBeGreaterThan(epoch);
  rig.store.groups.ack(rig.cursor(), [2, 3]);
  expect([rig.cursor().floor, rig.cursor().failures.size]).toEqual([8, 0]);
});

test('a failed message returns through the retry queue, then becomes a dead letter that names its origin', async () => {
  const rig = await StoreRig.start();
  await rig.send(['ok', 'bad']);
  const failure = { attempts: 1, dueAtMs: rig.clock.nowMs() + 5000, lastError: 'first' };
  const twice = [1, 2].map(() => rig.store.groups.retry(rig.cursor(), 1, failure));
  expect(await Promise.all(twice)).toEqual([true, false]);
  expect(await rig.store.groups.fate('billing', 'orders', 'bad')).toMatchObject({ state: 'retrying' });
  await rig.crash();
  expect(await rig.ids(rig.cursor(-1).queue)).toEqual([]);
  await rig.pass(5000);
  const origin = { topic: 'orders', queueId: 0, offset: 1 };
  const retries = await readAll(rig.store, rig.cursor(-1).queue);
  expect(retries.messages).toMatchObject([
    { messageId: 'bad', failure: { ...origin, attempts: 1, lastError: 'first' } },
  ]);

  await rig.store.groups.deadLetter(rig.cursor(-1), 0, { attempts: 2, lastError: '€'.repeat(100_000) });
  await rig.crash();
  const dead = await readAll(rig.store, rig.queue('%DLQ%billing'));
  expect(dead.messages).toMatchObject([
    { messageId: 'bad', failure: { ...origin, attempts: 2, lastError: '€'.repeat(2048) } },
  ]);
  expect(await rig.store.groups.fate('billing', 'orders', 'bad')).toMatchObject({ state: 'dead' });
  expect(await rig.store.groups.fate('billing', 'orders', 'ok')).toBeUndefined();
});

test('dead letters are redriven from attempt 1 or purged, each once, and then no longer read or found', async () => {
  const rig = await StoreRig.start();
  await rig.send(numbered('m', 600));
  for (let offset = 0; offset < 600; offset++)
    await rig.store.groups.deadLetter(rig.cursor(), offset, { attempts: 9, lastError: '' });
  await rig.store.synced();
  const resolve = (redrive: boolean, messageIds: string[], beforeOffset = 0) =>
    rig.store.deadLetters.resolve('billing', { redrive, messageIds, beforeOffset });
  expect(await resolve(false, ['m1', 'm1', 'm598', 'unknown'])).toMatchObject({ resolved: 2, more: false });
  const [first, second] = await Promise.all([resolve(true, [], 597), resolve(true, [], 597)]);
  expect(first.resolved + second.resolved).toBe(596);
  await rig.crash();
  expect(await readAll(rig.store, rig.queue('%DLQ%billing'))).toMatchObject({ ids: ['m597', 'm599'], missed: 0 });
  expect(await rig.store.find('%DLQ%billing', { messageId: 'm598' }, 1)).toEqual([]);
  const { messages } = await readAll(rig.store, rig.cursor(-1).queue);
  expect([messages.length, messages[1]]).toMatchObject([596, { messageId: 'm2', failure: { attempts: 0, offset: 2 } }]);
  expect([(await resolve(false, [])).resolved, rig.store.deadLetters.count('billing')]).toEqual([2, 0]);
});

test('a reset moves the cursors once, and retires the old ones', async () => {
  const rig = await StoreRig.start();
  await rig.send(numbered('m', 10));
  const old = rig.cursor();
  rig.store.groups.ack(old, [0, 8]);
  await rig.store.groups.retry(old, 8, { attempts: 1, dueAtMs: rig.clock.nowMs() + 5000, lastError: '' });
  reset(rig, 2, rig.store.runId, [4]);
  expect(() => rig.store.groups.ack(old, [9, 10])).toThrow(refusal('CURSOR_RESET'));
  rig.store.groups.ack(rig.cursor(), [4, 5]);
  await rig.crash();
  reset(rig, 2, rig.store.runId, [4]);
  expect([rig.cursor().floor, rig.cursor().generation, rig.store.describe().pendingTimers]).toEqual([5, 2, 1]);
});

test('a reset keeps the retries of messages that retention has deleted, unless it skips the backlog', async () => {
  const rig = await StoreRig.start();
  await rig.send(['handled', 'due', 'waiting']);
  for (const [offset, days] of [0, 0, 100].entries()) {
    await rig.store.groups.retry(rig.cursor(), offset, {
      attempts: 1,
      dueAtMs: rig.clock.nowMs() + days * DAY_MS,
      lastError: '',
    });
  }
  await rig.pass(4 * DAY_MS);
  rig.store.groups.ack(rig.cursor(-1), [0, 1]);
  const retries = async () => {
    await rig.crash();
    const { ids } = await readAll(rig.store, rig.cursor(-1).queue, { cursor: rig.cursor(-1) });
    return [ids, rig.store.describe().pendingTimers];
  };
  reset(rig, 2, rig.store.runId, [0]);
  expect([await rig.ids(), await retries(), await retries()]).toEqual([[], [['due'], 1], [['due'], 1]]);
  reset(rig, 3, rig.store.runId, [3], true);
  await readAll(rig.store, rig.cursor(-1).queue, { cursor: rig.cursor(-1) });
  expect(await retries()).toEqual([[], 0]);
});

test('on a restored volume, no start mark skips a message that came after the restore', async () => {
  const rig = await StoreRig.start();
  await rig.send(numbered('kept', 3));
  const [snapshot, firstRun] = [rig.disk.snapshot(), rig.store.runId];
  await rig.send(numbered('lost', 5));
  await rig.restart();
  const lostRun = rig.store.runId;
  await rig.store.close();

  rig.disk = snapshot;
  await rig.open();
  await rig.send(numbered('new', 10));
  await rig.restart();
  expect([firstRun, lostRun, rig.store.runId].map((run) => rig.store.reach(rig.queue(), run))).toEqual([
    3,
    undefined,
    13,
  ]);
  reset(rig, 2, firstRun, [8]);
  expect(rig.cursor().floor).toBe(3);
  reset(rig, 3, lostRun, [8]);
  expect(rig.cursor().floor).toBe(0);
});

test('a broadcast instance keeps its cursor only if it is durable, and for 30 days', async () => {
  const rig = await StoreRig.start();
  rig.store.applySpecs(specs([], [groupSpec('caches', [subscription('orders')], { broadcast: true })]));
  await rig.send(numbered('m', 5));
  const cursor = (instance: string, start?: number) =>
    rig.store.groups.cursor({ groupId: 'caches', topicId: 'orders', queueId: 0, instance }, start);
  for (const instance of ['named', 'passing']) {
    rig.store.groups.grant(cursor(instance, 2)!, { ...TERMS, durable: instance === 'named' });
    rig.store.groups.ack(cursor(instance)!, [2, 3]);
  }
  await rig.crash();
  await rig.crash();
  for (const leased of rig.store.groups.leased()) rig.store.groups.release(leased);
  await rig.crash();
  await rig.pass(29 * DAY_MS);
  expect([cursor('named', 0)?.floor, cursor('passing')]).toEqual([3, undefined]);
  await rig.pass(DAY_MS);
  expect(cursor('named')).toBeUndefined();
});

test('lag counts unacknowledged messages, and with tags only those that match', async () => {
  const rig = await StoreRig.start();
  for (const [at, messageId] of numbered('m', 100).entries()) {
    rig.clock.startMs += 1;
    await rig.send([{ messageId, tag: at % 10 === 9 ? 'rare' : '' }]);
  }
  const storedAtMs = (offset: number) => rig.clock.nowMs() - 99 + offset;
  rig.store.groups.ack(rig.cursor(), [0, 12, 50, 60]);
  const lag = (tags?: string[]) => rig.store.groups.lag(rig.cursor(), tags);
  expect(await lag()).toEqual({ count: 78, isUpperBound: false, oldestStoredAtMs: storedAtMs(12) });
  expect(await lag(['rare'])).toEqual({ count: 8, isUpperBound: false, oldestStoredAtMs: storedAtMs(19) });
  expect(rig.store.describe().drained).toBe(false);
  rig.store.groups.ack(rig.cursor(), [0, 100]);
  expect([await lag(), rig.store.describe().drained]).toEqual([
    { count: 0, isUpperBound: false, oldestStoredAtMs: 0 },
    true,
  ]);
});

test('a cursor refuses to split into too many ranges, yet still advances', async () => {
  const rig = await StoreRig.start({ totalBytes: 2 ** 25 });
  rig.queue().maxOffset = 300_000;
  const everyOther = Array.from({ length: 200_002 }, (_, at) => at + 1);
  expect(() => rig.store.groups.ack(rig.cursor(), everyOther)).toThrow(refusal('BUSY'));
  rig.store.groups.ack(rig.cursor(), everyOther.slice(0, -2));
  rig.store.groups.ack(rig.cursor(), [0, 1]);
  expect(rig.cursor().floor).toBe(2);
});
