import { message } from '../../support/broker/broker-client';
import { rigForEachTest, type BrokerRig } from '../../support/broker/broker-rig';
import { bodies, settlementOf } from '../../support/broker/wire-member';

let rig: BrokerRig;
let queue, member, first, second;
rigForEachTest((given) => (rig = given));
beforeEach(async () => {
  queue = await rig.subscribe('g', 't', { retry: { maxAttempts: 3, delaysMs: [0] } });
  await rig.broker.send(
    't',
    ['first', 'second'].map((body) => message(body, { orderKey: 'k' })),
  );
  member = await rig.broker.join(queue);
  [first, second] = await member.pull();
});

const lost = { code: 'LEASE_LOST' };
const toReceipt = (...given) => member.settle('RECEIPT', given, { timeoutMs: 5000 });
const settle = (kind: string, fields = {}) =>
  rig.broker.call('Settle', { settlement: settlementOf(kind, [first], fields) });

async function expectBackAfter(waitMs: number) {
  const answer = member.hold();
  await rig.held(1);
  rig.clock.advance(waitMs - 1);
  await rig.broker.send('other', ['a sync passes']);
  expect(await rig.broker.heldPulls()).toBe(1);
  rig.clock.advance(1);
  const again = await answer;
  expect(again).toMatchObject([{ body: 'first', attempt: 2 }, { body: 'second' }]);
  expect(again[0].epoch).toBeGreaterThan(first.epoch);
}

describe('time', () => {
  beforeEach(() => rig.createTopic('other'));

  test('a receipt outlasts its member and the broker, keeps its key, and costs an attempt when it runs out', async () => {
    await toReceipt(first);
    await member.leave();
    rig.clock.advance(1000);
    await rig.restart();
    member = await rig.broker.join(queue);
    await expectBackAfter(4000);
    await expect(settle('EXTENDED', { timeoutMs: 1 })).rejects.toMatchObject(lost);
  });

  test('an extension counts from now', async () => {
    await toReceipt(first);
    rig.clock.advance(4000);
    await settle('EXTENDED', { timeoutMs: 3000 });
    await expectBackAfter(3000);
  });

  test.each([-3_600_000, 3_600_000])('a step of the clock by %i ms changes nothing', async (stepMs) => {
    await toReceipt(first);
    rig.clock.startMs += stepMs;
    await expectBackAfter(5000);
  });

  test('across a restart, a step back costs at most its time once more', async () => {
    await toReceipt(first);
    await member.leave();
    rig.clock.startMs -= 3_600_000;
    await rig.restart();
    member = await rig.broker.join(queue);
    await expectBackAfter(5000);
  });
});

test.each([
  ['HANDLED', [{ body: 'second' }]],
  ['UNSTARTED', [{ body: 'first', attempt: 1 }, { body: 'second' }]],
  ['FAILED', [{ body: 'first', attempt: 2 }, { body: 'second' }]],
])('anybody can settle a receipt as %s', async (kind, expected) => {
  await toReceipt(first);
  expect(await member.pull()).toEqual([]);
  await settle(kind);
  expect(await member.pull()).toMatchObject(expected);
});

test('only the first message of a key can get a receipt', async () => {
  for (const given of [[second], [first, second]]) {
    await expect(toReceipt(...given)).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
  }
  expect(await rig.broker.progress('g')).toMatchObject({ inFlight: 2 });
});

test('asking twice at once makes one receipt', async () => {
  const settlements = [0, 1].map(() => settlementOf('RECEIPT', [first], { timeoutMs: 5000 }));
  await member.request((requestId) => ({ settlements: [settlements[0], { ...settlements[1], requestId }] }));
  await settle('HANDLED');
  expect(bodies(await member.pull())).toEqual(['second']);
});

test('a message that was returned just before gets no receipt', async () => {
  const [returned, receipt] = ['ABORTED', 'RECEIPT'].map((kind) => settlementOf(kind, [first], { timeoutMs: 5000 }));
  const refused = member.request((requestId) => ({ settlements: [returned, { ...receipt, requestId }] }));
  await expect(refused).rejects.toMatchObject(lost);
  await expect(settle('EXTENDED', { timeoutMs: 1 })).rejects.toMatchObject(lost);
  expect(bodies(await member.pull())).toEqual(['first', 'second']);
});
