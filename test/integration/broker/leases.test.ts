import { NAMESRV_SERVICE } from '../../../services/protocol/services';
import { TIMING } from '../../../services/protocol/timing';
import { bodiesOf, message } from '../../support/broker/broker-client';
import { rigForEachTest, type BrokerRig } from '../../support/broker/broker-rig';
import { eventually } from '../../support/eventually';

let rig: BrokerRig;
let queue;
rigForEachTest((given) => (rig = given));
beforeEach(async () => {
  queue = await rig.subscribe('g', 't');
  await rig.broker.send('t', ['0', '1', '2', '3']);
});

const lost = { code: 'LEASE_LOST' };
const holdMs = 60_000;

/** A member that owns queue 0 and has pulled all of it. */
async function owner(request = {}) {
  const member = rig.connect().consume();
  const grant = await member.acquire({ ...queue, memberId: 'owner', ...request });
  await member.pull(grant);
  return { member, grant };
}

/** A member that waits for queue 0. */
async function successor(request = {}) {
  const member = rig.broker.consume();
  const granted = member.acquire({ ...queue, memberId: 'successor', ...request });
  await member.ping();
  return { member, granted };
}

/** Closes a stream, and waits until the broker has seen that, which ends the stream's held pull. */
async function disconnect(member) {
  member.pull({}, { topic: 't', queueId: 3, holdMs });
  await rig.held(1);
  member.stream.cancel();
  await rig.held(0);
}

test('a released queue goes to the waiting member at once, with only what was not acknowledged', async () => {
  const first = await owner();
  const { member, granted } = await successor();
  expect(await rig.broker.progress('g')).toMatchObject({ owner: 'owner', inFlight: 4 });
  const { cursorToken, leaseToken } = first.grant;
  first.member.frame({
    acks: [{ cursorToken, ranges: [0, 1] }],
    nacks: [{ leaseToken, offset: 2, attempt: 1 }],
    releases: [{ leaseToken }],
  });
  const grant = await granted;
  expect(grant.floor).toBe(1);
  expect(grant.epoch).toBeGreaterThan(first.grant.epoch);
  expect(bodiesOf(await member.pull(grant))).toEqual(['1', '3']);
  await expect(first.member.pull(first.grant)).rejects.toMatchObject(lost);
  await expect(first.member.nack(first.grant, { offset: 1 })).rejects.toMatchObject(lost);
  await first.member.release(first.grant);
  expect(await rig.broker.progress('g')).toMatchObject({ owner: 'successor' });
});

test('a member that withdraws or disconnects while it waits is passed over', async () => {
  const first = await owner();
  const [withdrawn, gone] = [await successor({ memberId: 'withdrawn' }), await successor({ memberId: 'gone' })];
  const { granted } = await successor();
  await withdrawn.member.frame({ releases: [{ acquireRequestId: 1 }] })[0];
  await disconnect(gone.member);
  await first.member.release(first.grant);
  await granted;
  expect(await rig.broker.progress('g')).toMatchObject({ owner: 'successor' });
});

test('an ack from a past owner counts, and the new owner is told', async () => {
  const first = await owner();
  await first.member.release(first.grant);
  const second = await owner();
  await first.member.ack(first.grant, 0, 2);
  await second.member.ping();
  expect(second.member.notices).toMatchObject([0, 1].map((offset) => ({ kind: 'NOTICE_KIND_SETTLED', offset })));
  expect(await rig.broker.progress('g')).toMatchObject({ consumerOffset: 2, lag: 2 });
});

test('after a closed stream the lease waits 1.5 s for its owner, and no longer', async () => {
  const { member, grant } = await owner();
  const { granted } = await successor();
  const reclaim = { ...queue, leaseToken: grant.leaseToken, nextOffset: 4 };
  await disconnect(member);
  rig.clock.advance(TIMING.reclaimAfterCloseMs - 1);
  const back = rig.connect().consume();
  expect(await back.acquire(reclaim)).toMatchObject({ leaseToken: grant.leaseToken, epoch: grant.epoch });
  rig.clock.advance(TIMING.reclaimAfterCloseMs);
  expect(await rig.broker.progress('g')).toMatchObject({ owner: 'owner', inFlight: 4 });

  await disconnect(back);
  rig.clock.advance(TIMING.reclaimAfterCloseMs);
  await granted;
  await expect(rig.broker.consume().acquire(reclaim)).rejects.toMatchObject(lost);
});

test('a silent owner is fenced after 10 s, while one that pings keeps its lease', async () => {
  const { member, grant } = await owner();
  const next = await successor();
  for (let round = 0; round < 3; round++) {
    rig.clock.advance(TIMING.silenceMs - 1);
    await Promise.all([member.ping(), next.member.ping()]);
  }
  rig.clock.advance(TIMING.silenceMs - 1);
  await next.member.ping();
  expect(await rig.broker.progress('g')).toMatchObject({ owner: 'owner' });
  rig.clock.advance(1000);
  await next.granted;
  await expect(member.pull(grant)).rejects.toMatchObject(lost);
  expect(member.notices).toMatchObject([{ kind: 'NOTICE_KIND_REVOKED', leaseToken: grant.leaseToken }]);
});

test('a lease outlives a restart of the broker by 5 s, and epochs only rise', async () => {
  const { grant } = await owner();
  await rig.restart();
  await successor();
  rig.clock.advance(TIMING.reclaimAfterRestartMs - 1);
  const [, reclaimed] = rig.broker.consume().frame({
    acks: [{ cursorToken: grant.cursorToken, ranges: [0, 3] }],
    acquires: [{ ...queue, leaseToken: grant.leaseToken, nextOffset: 4 }],
  });
  expect(await reclaimed).toMatchObject({ epoch: grant.epoch, floor: 3 });

  await rig.restart();
  const { granted } = await successor();
  rig.clock.advance(TIMING.reclaimAfterRestartMs);
  expect((await granted).epoch).toBeGreaterThan(grant.epoch);
});

test('a reset revokes the lease, voids its acks and serves the waiting member from the new place', async () => {
  const { member, grant } = await owner();
  await member.ack(grant, 0, 2);
  const next = await successor();
  await rig.namesrv.call('ResetGroup', { group: 'g', topic: 't' });
  await expect(member.ack(grant, 2, 4)).rejects.toMatchObject({ code: 'CURSOR_RESET' });
  expect(member.notices).toMatchObject([{ kind: 'NOTICE_KIND_REVOKED' }]);
  expect(bodiesOf(await next.member.pull(await next.granted))).toEqual(['0', '1', '2', '3']);
});

test('an ack for a deleted group does not count for a new one of that name', async () => {
  const { member, grant } = await owner();
  await rig.namesrv.call('DeleteGroup', { group: 'g' });
  await rig.subscribe('g', 't');
  await expect(member.ack(grant, 0, 4)).rejects.toMatchObject({ code: 'CURSOR_RESET' });
  expect(member.notices).toMatchObject([{ kind: 'NOTICE_KIND_REVOKED' }]);
  expect(await rig.broker.progress('g')).toMatchObject({ lag: 4, owner: '' });
});

test('a paused group gets nothing, even through a pull that was held, and keeps its lease', async () => {
  const { member, grant } = await owner();
  const held = member.pull(grant, { offset: 4, holdMs });
  await rig.held(1);
  await rig.namesrv.call('UpdateGroup', { group: 'g', paused: true });
  await expect(held).rejects.toMatchObject({ code: 'GROUP_PAUSED' });
  await rig.broker.send('t', ['4']);
  await expect(member.pull(grant, { offset: 4 })).rejects.toMatchObject({ code: 'GROUP_PAUSED' });
  await rig.namesrv.call('UpdateGroup', { group: 'g', paused: false });
  expect(bodiesOf(await member.pull(grant, { offset: 4 }))).toEqual(['4']);
});

test('a member with another filter is refused with both filters, so that it skips nothing', async () => {
  await rig.restart({ specWaitMs: 0 });
  const tagged = await rig.subscribe('tagged', 't', { filter: { tags: 'x || z' } });
  const member = rig.broker.consume();
  await expect(member.acquire({ ...tagged, filter: { tags: 'y' } })).rejects.toMatchObject({
    code: 'SUBSCRIPTION_MISMATCH',
    problem: expect.stringMatching(/"x \|\| z".*"y"/),
  });
  await member.acquire({ ...tagged, filter: { tags: 'z||x' } });
});

test('when another filter takes over, the owner can finish but pulls no more, and its successor gets the rest', async () => {
  const { member, grant } = await owner();
  const held = member.pull(grant, { offset: 4, holdMs });
  await rig.held(1);
  const filter = { tags: 'new' };
  const joined = rig.namesrv.channel.open(NAMESRV_SERVICE.JoinGroup, { onFrame() {}, onClose() {} });
  joined.send({ group: 'g', member: { id: 'successor', subscriptions: [{ topic: 't', filter }] } });
  await expect(held).rejects.toMatchObject({ code: 'SUBSCRIPTION_MISMATCH' });
  const next = await successor({ filter });
  await rig.broker.send('t', [message('for the new filter', { tag: 'new' })]);
  await member.ack(grant, 0, 4);
  await member.release(grant);
  expect(member.notices).toEqual([]);
  expect(bodiesOf(await next.member.pull(await next.granted))).toEqual(['for the new filter']);
  joined.cancel();
});

test("what the group's filter excludes counts as acknowledged", async () => {
  const { member, grant } = await owner(await rig.subscribe('tagged', 't', { filter: { tags: 'x' } }));
  await rig.broker.send(
    't',
    ['x', 'y', 'x', 'y'].map((tag) => message(tag, { tag })),
  );
  expect(bodiesOf(await member.pull(grant, { offset: 4 }))).toEqual(['x', 'x']);
  await member.ack(grant, 4, 5, 6, 7);
  expect(await rig.broker.progress('tagged')).toMatchObject({ consumerOffset: 8, lag: 0, matched: 2, filteredOut: 6 });
});

test('an unacknowledged backlog does not wake a held pull, and a lease has one pull at a time', async () => {
  const { member, grant } = await owner();
  member.pull(grant, { offset: 4, holdMs });
  const second = member.pull(grant, { offset: 4, holdMs });
  await member.ping();
  expect(await rig.broker.heldPulls()).toBe(1);
  await rig.broker.send('t', ['4']);
  expect(bodiesOf(await second)).toEqual(['4']);
  expect((await rig.broker.call('DescribeBroker')).topics[0].messagesOut).toBe(5);
});

test('a malformed request is refused alone, and no ack reaches past the messages that exist', async () => {
  const { member, grant } = await owner();
  await expect(member.ack(grant, 3, 1)).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
  await expect(member.ack(grant, 1)).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
  await expect(member.ack({ cursorToken: 'nonsense' }, 0, 1)).rejects.toMatchObject({ code: 'INVALID_HANDLE' });
  await expect(member.nack(grant, { offset: 4 })).rejects.toMatchObject({ code: 'MESSAGE_NOT_FOUND' });
  await expect(member.acquire({ ...queue, instance: { name: 'i' } })).rejects.toMatchObject({ code: 'CONFLICT' });
  await member.ack(grant, 0, 1000);
  await rig.broker.send('t', ['4']);
  expect(bodiesOf(await member.pull(grant))).toEqual(['4']);
});

test("a broadcast instance's start does not carry over to another topic of the same name", async () => {
  const cast = await rig.subscribe('cast', 't', { broadcast: true });
  const [{ id }] = (await rig.namesrv.call('DescribeCluster')).topics;
  const floorOf = async (name: string, topicId: string) =>
    (await rig.broker.consume().acquire({ ...cast, instance: { name, topicId, startOffset: 3 } })).floor;
  expect([await floorOf('current', id), await floorOf('behind', 'an earlier id')]).toEqual([3, 0]);
});

test("a broadcast instance's start reaches no further than the run that gave it", async () => {
  const cast = await rig.subscribe('cast', 't', { broadcast: true });
  const { member, grant } = await owner();
  const { runId } = await member.pull(grant, { offset: 0 });
  await rig.restart();
  await rig.broker.send('t', ['4', '5', '6']);
  const floorOf = async (name: string, start: object) =>
    (await rig.broker.consume().acquire({ ...cast, instance: { name, ...start } })).floor;
  expect(await floorOf('within', { runId, startOffset: 3 })).toBe(3);
  expect(await floorOf('restored', { runId, startOffset: 6 })).toBe(4);
  expect(await floorOf('replaced', { runId: 'a run on another volume', startOffset: 6 })).toBe(0);
});

test('broadcast instances each get every message, and only a durable one resumes', async () => {
  const cast = await rig.subscribe('cast', 't', { broadcast: true });
  const instances = [
    { name: 'stable', durable: true, startOffset: 0 },
    { name: 'passing', durable: false, startOffset: 1 },
  ];
  const visit = async (instance) => {
    const member = rig.broker.consume();
    const grant = await member.acquire({ ...cast, instance });
    const bodies = bodiesOf(await member.pull(grant, { offset: grant.floor }));
    await member.ack(grant, grant.floor, 3);
    await member.release(grant);
    return bodies.join('');
  };
  expect(await Promise.all(instances.map(visit))).toEqual(['0123', '123']);
  await rig.restart();
  expect(await Promise.all(instances.map(visit))).toEqual(['3', '123']);

  const crashed = await owner({ ...cast, instance: instances[1] });
  await disconnect(crashed.member);
  rig.clock.advance(TIMING.reclaimAfterCloseMs);
  await eventually(async () => {
    const { queues } = await rig.broker.call('GetProgress', { group: 'cast' });
    expect(queues.map(({ instance }) => instance)).toEqual(['stable']);
  });
});

test('an unhurried ack counts at once, and is synced with the next message or after 5 ms', async () => {
  const { member, grant } = await owner();
  for (const [offset, bringSync] of [() => rig.broker.send('t', ['4']), () => rig.clock.advance(5)].entries()) {
    const ack = { cursorToken: grant.cursorToken, ranges: [offset, offset + 1], unhurried: true };
    const [confirmed] = member.frame({ acks: [ack] });
    const { lastRequestId } = member;
    await member.ping();
    expect(await rig.broker.progress('g')).toMatchObject({ consumerOffset: offset + 1 });
    expect(member.isAnswered(lastRequestId)).toBe(false);
    await bringSync();
    await confirmed;
  }
});
