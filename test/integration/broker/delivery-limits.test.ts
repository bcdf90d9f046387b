import { DELIVERY_LIMITS } from '../../../services/broker/groups/delivery-limits';
import { message } from '../../support/broker/broker-client';
import { rigForEachTest, type BrokerRig } from '../../support/broker/broker-rig';
import { bodies, settlementOf } from '../../support/broker/wire-member';

let rig: BrokerRig;
let queue, member;
rigForEachTest((given) => (rig = given));
beforeEach(async () => {
  queue = await rig.subscribe('g', 't', { retry: { maxAttempts: 9, delaysMs: [100] } });
  member = await rig.broker.join(queue);
});
afterEach(() => jest.restoreAllMocks());

const lower = (name: keyof typeof DELIVERY_LIMITS, limit: number) => jest.replaceProperty(DELIVERY_LIMITS, name, limit);
const busy = (limit: number) => ({ code: 'BUSY', problem: expect.stringContaining(`limit of ${limit} `) });
const sendKeyed = (keys: string[]) =>
  rig.broker.send(
    't',
    keys.map((key) => message(key, { orderKey: key })),
  );
const limit = async () => (await rig.broker.progress('g')).limit;
const wide = { maxMessages: 1024, maxQueueMessages: 1024 };

test('a session beyond the limit is refused alone, until another has ended', async () => {
  lower('sessions', 1);
  await expect(member.consumer.session(queue).joined).rejects.toMatchObject(busy(1));
  await member.leave();
  await member.consumer.session(queue).joined;
});

test("a session beyond a stream's limit is refused alone", async () => {
  lower('sessionsPerStream', 1);
  const { consumer } = member;
  await expect(Promise.race([consumer.session(queue).joined, consumer.closed])).rejects.toMatchObject(busy(1));
  expect(await member.pull()).toEqual([]);
});

test('at the limit of messages out, pulls are refused and acks are taken', async () => {
  lower('messagesOut', 2);
  await rig.broker.send('t', ['0', '1', '2']);
  const given = await member.pull({ maxMessages: 2 });
  await expect(member.pull()).rejects.toMatchObject(busy(2));
  await member.ack(given[0]);
  expect(bodies(await member.pull())).toEqual(['2']);
});

test('a receipt beyond the limit is refused, and its message stays with the member', async () => {
  lower('receipts', 1);
  await rig.broker.send('t', ['0', '1']);
  const [first, second] = await member.pull();
  const toReceipt = (given) => member.settle('RECEIPT', [given], { timeoutMs: 5000 });
  await toReceipt(first);
  await expect(toReceipt(second)).rejects.toMatchObject(busy(1));
  await rig.broker.call('Settle', { settlement: settlementOf('HANDLED', [first]) });
  await toReceipt(second);
});

test('at the limit of retries in place, only those are handed out', async () => {
  lower('failedInPlace', 2);
  await sendKeyed(['a', 'b', 'c']);
  for (const given of await member.pull({ maxMessages: 2 })) await member.settle('FAILED', [given]);
  expect([await member.pull(), await limit()]).toEqual([[], 'failed-messages']);
  rig.clock.advance(100);
  const again = await member.pull();
  await member.ack(again[0]);
  expect([bodies(again), bodies(await member.pull()), await limit()]).toEqual([['a', 'b'], ['c'], '']);
});

test('at the limit of waiting keys, only their lines are served', async () => {
  lower('waitingKeys', 2);
  await sendKeyed(['a', 'b', 'a', 'b']);
  const heads = await member.pull({ allCrowded: true });
  await sendKeyed(['c']);
  expect([await member.pull({ allCrowded: true }), await limit()]).toEqual([[], 'waiting-keys']);
  await member.ack(...heads);
  expect(bodies(await member.pull())).toEqual(['a', 'b', 'c']);
});

describe('at the limit of gaps between acks', () => {
  beforeEach(() => lower('ackBytes', 100));

  test('all that is out can be acknowledged, and only what closes gaps is handed out', async () => {
    await rig.broker.send('t', Array(5000).fill('x'));
    const given = [];
    for (let pulls = 0; pulls < 4; pulls++) given.push(...(await member.pull(wide)));
    await member.ack(...given.filter(({ offset }) => offset % 2 === 1));
    expect([await member.pull(), await limit()]).toEqual([[], 'ack-gaps']);
    await member.ack(...given);
    expect([(await member.pull(wide)).length, await limit()]).toEqual([5000 - 4096, '']);
  });

  test('the oldest message is handed out, however many keys wait beyond it', async () => {
    await sendKeyed(['oldest', ...Array(1100).fill('done'), ...Array.from({ length: 300 }, (_, at) => `key${at}`)]);
    const given = [...(await member.pull(wide)), ...(await member.pull(wide))];
    await member.ack(...given.slice(1, 1101));
    await member.settle('UNSTARTED', given.slice(1101));
    await member.settle('UNSTARTED', [given[0]]);
    expect(bodies(await member.pull())).toEqual(['oldest']);
  });

  test('scattered acks of messages that are not out are refused, and one that closes gaps is taken', async () => {
    lower('ackBytes', 500);
    await rig.broker.send('t', Array(8000).fill('x'));
    const [{ token: cursorToken }] = (await rig.broker.call('GetCursors', queue)).cursors;
    const ack = (...ranges: number[]) => rig.broker.call('Settle', { ack: { cursorToken, ranges } });
    await ack(1, 2, 1500, 1501);
    const ranges = [3000, 3001, 5000, 5001, 7000, 7001];
    for (const refused of [() => ack(...ranges), () => member.acks({ held: [{ cursorToken, ranges }] })]) {
      await expect(refused()).rejects.toMatchObject({ code: 'BUSY' });
    }
    await ack(3, 4);
    await ack(0, 7500);
    expect(await rig.broker.progress('g')).toMatchObject({ consumerOffset: 7500, limit: '' });
  });
});

test('failures beyond the limit of retries in place keep only the start of their error', async () => {
  lower('failedInPlace', 1);
  await sendKeyed(['a', 'b']);
  for (const given of await member.pull()) await member.settle('FAILED', [given], { error: 'x'.repeat(2000) });
  expect((await rig.broker.progress('g')).stuck.map(({ lastError }) => lastError.length)).toEqual([2000, 64]);
});

test('notices do not pile up for a member that is not reading', async () => {
  const deaf = await rig.connect().join({ ...queue, memberId: 'deaf' });
  await rig.broker.send('t', Array(1024).fill('x'));
  const settlement = settlementOf('EXTENDED', await deaf.pull(wide), { timeoutMs: 1000 });
  deaf.consumer.stream.pause();
  const extendOften = async () => {
    for (let calls = 0; calls < 1500; calls++) await rig.broker.call('Settle', { settlement, memberId: 'deaf' });
  };
  await expect(extendOften()).rejects.toMatchObject({ code: 'BUSY' });
});
