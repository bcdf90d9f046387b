import { decodeMessage } from '../../../services/protocol/message-codec';
import { RETRY_QUEUE_ID } from '../../../services/protocol/names';
import { bodiesOf, message } from '../../support/broker/broker-client';
import { rigForEachTest, type BrokerRig } from '../../support/broker/broker-rig';

let rig: BrokerRig;
let member, queue, grant;
rigForEachTest((given) => (rig = given));
beforeEach(async () => {
  queue = await rig.subscribe('g', 't', { retry: { maxAttempts: 3, delaysMs: [100, 200] } });
  await rig.broker.send('t', [message('bad', { messageId: 'bad', keys: ['order-1'] }), 'good']);
  member = rig.broker.consume();
  grant = await member.acquire(queue);
  await member.pull(grant);
});

const holdMs = 60_000;
const retryQueue = () => member.acquire({ ...queue, queueId: RETRY_QUEUE_ID });
const deadLetters = () => rig.broker.pull('%DLQ%g');
const settle = (request) => rig.broker.call('Settle', request);

async function fate(group = 'g') {
  const { messages } = await rig.broker.call('FindMessages', { topic: 't', key: 'order-1' });
  expect(decodeMessage(messages[0].message).messageId).toBe('bad');
  return messages[0].groups.find((delivery) => delivery.group === group);
}

test('a failed message returns on its schedule, to its group alone, until it is a dead letter', async () => {
  await rig.subscribe('other', 't');
  const retries = await retryQueue();
  expect(await fate()).toMatchObject({ state: 'DELIVERY_STATE_IN_FLIGHT' });
  await member.nack(grant, { offset: 0, error: 'first' });
  expect(await fate()).toMatchObject({ state: 'DELIVERY_STATE_RETRYING', attempts: 1, lastError: 'first' });

  for (const [offset, delayMs] of [100, 200].entries()) {
    const answer = member.pull(retries, { offset, holdMs });
    await rig.held(1);
    rig.clock.advance(delayMs - 1);
    expect(await rig.broker.heldPulls()).toBe(1);
    rig.clock.advance(1);
    expect((await answer).runs).toMatchObject([{ failure: { topic: 't', offset: 0, attempts: offset + 1 } }]);
    await member.nack(retries, { offset, attempt: offset + 2, error: 'again' });
  }

  expect((await deadLetters()).runs).toMatchObject([{ failure: { topic: 't', attempts: 3, lastError: 'again' } }]);
  expect(await fate()).toMatchObject({ state: 'DELIVERY_STATE_DEAD', attempts: 3 });
  expect(await fate('other')).toMatchObject({ state: 'DELIVERY_STATE_WAITING' });
  expect(await rig.broker.progress('other')).toMatchObject({ brokerOffset: 2 });
});

test('a handler can choose the delay, and repeating a nack changes nothing', async () => {
  const retries = await retryQueue();
  const nack = { leaseToken: grant.leaseToken, offset: 0, attempt: 1, delayMs: 0 };
  await Promise.all(member.frame({ nacks: [nack, nack] }));
  rig.clock.advance(1);
  expect(await member.pull(retries, { holdMs })).toMatchObject({ nextOffset: 1, maxOffset: 1 });
  expect((await rig.broker.call('DescribeBroker')).pendingTimers).toBe(0);
});

test('attempts and due times of a retry in place carry over to the next owner, through a restart', async () => {
  const nack = { offset: 0, attempt: 2, inPlace: true, error: 'stuck' };
  expect((await member.nack(grant, nack)).retry).toEqual({ offset: 0, attempts: 2, waitMs: 200 });
  rig.clock.advance(50);
  expect((await member.nack(grant, nack)).retry).toEqual({ offset: 0, attempts: 2, waitMs: 150 });
  await member.release(grant);
  await rig.restart();
  member = rig.broker.consume();
  grant = await member.acquire(queue);
  expect(grant.retries).toEqual([{ offset: 0, attempts: 2, waitMs: 150 }]);
  expect((await rig.broker.progress('g')).stuck).toEqual([{ offset: 0, attempts: 2, lastError: 'stuck' }]);
  expect((await member.nack(grant, { ...nack, attempt: 3 })).retry).toBeNull();
  expect(bodiesOf(await deadLetters())).toEqual(['bad']);
});

test('a long error is cut short, and stays valid text', async () => {
  await member.nack(grant, { offset: 0, deadLetter: true, error: `x${'😀'.repeat(5000)}` });
  expect((await deadLetters()).runs[0].failure.lastError).toBe(`x${'😀'.repeat(1023)}\ufffd`);
});

test('a settlement from outside counts, and the owner is told', async () => {
  const { leaseToken, cursorToken } = grant;
  await settle({ extension: { leaseToken, offset: 0, durationMs: 5000 } });
  await settle({ nack: { leaseToken, offset: 0, attempt: 1, inPlace: true } });
  await settle({ ack: { cursorToken, ranges: [0, 1] } });
  await settle({ nack: { leaseToken, offset: 1, attempt: 1 } });
  await member.ping();
  expect(member.notices).toMatchObject([
    { kind: 'NOTICE_KIND_EXTENDED', offset: 0, durationMs: 5000, leaseToken },
    { kind: 'NOTICE_KIND_RETRY', offset: 0, attempts: 1, durationMs: 100 },
    { kind: 'NOTICE_KIND_SETTLED', offset: 0 },
    { kind: 'NOTICE_KIND_SETTLED', offset: 1 },
  ]);
  expect(await rig.broker.progress('g')).toMatchObject({ consumerOffset: 2, stuck: [] });
});

test("a token is void under another group's name, so a gateway can trust the names in it", async () => {
  await rig.subscribe('mine', 't');
  const [cursorToken, leaseToken] = [grant.cursorToken, grant.leaseToken].map((token) =>
    token.replace(/^g\/t\//, 'mine/t/'),
  );
  await expect(settle({ ack: { cursorToken, ranges: [0, 1] } })).rejects.toMatchObject({ code: 'CURSOR_RESET' });
  await expect(settle({ nack: { leaseToken, offset: 0 } })).rejects.toMatchObject({ code: 'LEASE_LOST' });
  await expect(settle({})).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
});

test('an operator can set a stuck message aside, and redrive it from attempt 1', async () => {
  await member.nack(grant, { offset: 0, inPlace: true, error: 'stuck' });
  await rig.broker.call('DeadLetterMessage', { group: 'g', topic: 't', offset: 0 });
  await member.ping();
  expect(member.notices).toMatchObject([{ kind: 'NOTICE_KIND_SETTLED', offset: 0 }]);
  expect((await deadLetters()).runs).toMatchObject([{ failure: { lastError: 'stuck' } }]);
  expect((await rig.broker.call('GetProgress', { group: 'g' })).deadLetters).toBe(1);

  expect(await rig.broker.call('ResolveDeadLetters', { group: 'g', redrive: true })).toMatchObject({ resolved: 1 });
  const retries = await retryQueue();
  const answer = await member.pull(retries, { holdMs });
  expect([bodiesOf(answer), answer.runs[0].failure?.attempts ?? 0]).toEqual([['bad'], 0]);
  expect(bodiesOf(await deadLetters())).toEqual([]);
  await member.ack(retries, 0, 1);
  expect(await fate()).toMatchObject({ state: 'DELIVERY_STATE_ACKNOWLEDGED' });
});

test('lag counts only due messages that match the filter, with no consumer running', async () => {
  await rig.createTopic('busy', { queues: 1 });
  const tags = await rig.subscribe('tags', 'busy', { filter: { tags: 'rare' } });
  await rig.subscribe('sql', 'busy', { filter: { sql: 'a > 1' } });
  const common = message('', { tag: 'common' });
  for (let round = 0; round < 10; round++) {
    await rig.broker.send('busy', [...Array(1000).fill(common), message('', { tag: 'rare' })]);
  }
  await rig.broker.send('busy', [message('', { tag: 'rare', deliverAtMs: rig.clock.nowMs() + 1000 })]);
  expect(await rig.broker.progress('tags')).toMatchObject({ lag: 10, lagIsUpperBound: false, owner: '' });
  expect(await rig.broker.progress('sql')).toMatchObject({ lag: 10_010, lagIsUpperBound: true });

  grant = await member.acquire(tags);
  for (let offset = 0; offset < 10_010;) offset = (await member.pull(grant, { offset })).nextOffset;
  await member.ack(grant, 0, 10_010);
  expect(await rig.broker.progress('tags')).toMatchObject({ lag: 0, oldestStoredAtMs: 0 });
});
