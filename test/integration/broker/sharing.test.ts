import { TIMING } from '../../../services/protocol/timing';
import { message } from '../../support/broker/broker-client';
import { rigForEachTest, type BrokerRig } from '../../support/broker/broker-rig';
import { bodies } from '../../support/broker/wire-member';

let rig: BrokerRig;
let queue, first, second;
rigForEachTest((given) => (rig = given));
beforeEach(async () => {
  queue = await rig.subscribe('g', 't');
  [first, second] = [await rig.broker.join({ ...queue, memberId: 'first' }), await rig.broker.join(queue)];
});

/** Each name's first letter is its order key. */
const sendKeyed = (...names: string[]) =>
  rig.broker.send(
    't',
    names.map((name) => message(name, { orderKey: name[0] })),
  );

describe('affinity', () => {
  test('an owner that is pulling gets its own queues, though another has waited longer', async () => {
    await Promise.all([first.own(0), second.own(1)]);
    const others = second.hold();
    await rig.held(1);
    const own = first.hold();
    await rig.held(2);
    await rig.broker.send('t', ['for first']);
    await rig.broker.send('t', ['for second'], { queueId: 1 });
    expect([bodies(await own), bodies(await others)]).toEqual([['for first'], ['for second']]);
    expect(await rig.broker.progress('g')).toMatchObject({ owner: 'first' });
  });

  test('an owner that has just been served is waited for 50 ms, and one that does not pull not at all', async () => {
    await first.own(0);
    await rig.broker.send('t', ['0', '1', '2']);
    expect(bodies(await second.pull({ maxMessages: 1 }))).toEqual(['0']);
    await first.pull({ maxMessages: 1 });
    const shared = second.hold();
    await rig.held(1);
    rig.clock.advance(TIMING.sharingMs - 1);
    expect(await rig.broker.heldPulls()).toBe(1);
    rig.clock.advance(1);
    expect(bodies(await shared)).toEqual(['2']);
  });

  test('a queue that moves serves its new owner at once, while the old one finishes', async () => {
    await first.own(0);
    await rig.broker.send('t', ['old', 'new']);
    await first.pull({ maxMessages: 1 });
    await second.own(0);
    expect(bodies(await second.pull())).toEqual(['new']);
  });

  test('a queue for which its owner has no room goes to others, and an idle member comes before one that reads ahead', async () => {
    await first.own(0);
    void first.hold({ fullQueues: [0] });
    void second.hold({ idle: false });
    await rig.held(2);
    const idle = (await rig.broker.join(queue)).hold();
    await rig.held(3);
    await rig.broker.send('t', ['x']);
    expect(bodies(await idle)).toEqual(['x']);
  });

  test('a pull takes its share of every queue, so that no backlog starves another', async () => {
    for (const queueId of [0, 1]) await rig.broker.send('t', Array(10).fill(`${queueId}`), { queueId });
    const turns = [await first.pull({ maxMessages: 2 }), await first.pull({ maxMessages: 2 })];
    expect(bodies(turns.flat()).sort()).toEqual(['0', '0', '1', '1']);
  });

  test('unstarted messages are recalled once, only for an idle member, and go to it once they are returned', async () => {
    await first.own(0);
    await rig.broker.send('t', ['0', '1', '2', '3']);
    const given = await first.pull();
    first.send({ surplus: true });
    void second.hold({ idle: false });
    await rig.held(1);
    await first.ping();
    expect(first.recalls).toBe(0);
    const shared = second.hold();
    await second.ping();
    await first.ping();
    expect([first.recalls, await rig.broker.heldPulls()]).toEqual([1, 1]);
    await first.settle('UNSTARTED', given.slice(2));
    expect(await shared).toMatchObject([2, 3].map((offset) => ({ offset, attempt: 1, epoch: given[0].epoch })));
    expect(first.recalls).toBe(1);
  });
});

describe('order keys', () => {
  test('a key is with one member at a time, and holds up no other', async () => {
    await sendKeyed('a1', 'a2', 'a3', 'b1');
    const [a1] = await first.pull({ maxMessages: 1 });
    expect(bodies(await second.pull())).toEqual(['b1']);
    await first.ack(a1);
    expect(bodies(await second.pull())).toEqual(['a2', 'a3']);
  });

  test('a crowded member gets only what it can start, however long the line before it', async () => {
    await sendKeyed(...Array(3000).fill('a'), 'b1', 'b2');
    expect(bodies(await first.pull({ crowdedQueues: [0], maxMessages: 1 }))).toEqual(['a']);
    expect(bodies(await first.pull({ allCrowded: true }))).toEqual(['b1']);
  });

  test.each([
    ['UNSTARTED', false],
    ['ABORTED', true],
  ])("returning a message as %s returns its key's later ones", async (kind, raisesEpoch) => {
    await sendKeyed('a1', 'b1', 'a2');
    const [a1] = await first.pull();
    await first.settle(kind, [a1]);
    const again = await second.pull();
    expect([bodies(again), again[0].epoch > a1.epoch]).toEqual([['a1', 'a2'], raisesEpoch]);
  });

  test('a redriven message does not overlap its key', async () => {
    await sendKeyed('a1', 'a2');
    await first.settle('FAILED', [(await first.pull())[0]], { deadLetter: true });
    const [a2] = await first.pull();
    await rig.broker.call('ResolveDeadLetters', { group: 'g', redrive: true });
    expect([await first.pull(), await second.pull()]).toEqual([[], []]);
    await first.ack(a2);
    expect(bodies(await second.pull())).toEqual(['a1']);
  });

  test('a queue is one key while any member asks for orderly', async () => {
    const orderly = await rig.broker.join({ ...queue, orderly: true });
    await rig.broker.send('t', ['0', '1', '2']);
    expect([bodies(await first.pull()), await second.pull(), await orderly.pull()]).toEqual([['0'], [], []]);
    await orderly.leave();
    expect(bodies(await second.pull())).toEqual(['1', '2']);
  });
});
