import { setImmediate as nextTurn } from 'node:timers/promises';
import fc from 'fast-check';
import { AckBatcher, toRanges } from '../../../../services/client/consumer/ack-batcher';
import { HoldMQError } from '../../../../services/protocol/errors';
import { testEnvironment } from '../../../support/environment';
import { FakeClock } from '../../../support/fake-clock';

function setUp() {
  const sent: { ranges: number[]; unhurried: boolean; answer: (answer: unknown) => void }[] = [];
  const stream = { open: true, ack: ({ ranges, unhurried }, answer) => sent.push({ ranges, unhurried, answer }) };
  const listener = { onBusy: jest.fn(), onIdle: jest.fn(), onRefused: jest.fn() };
  const clock = new FakeClock();
  return { sent, stream, listener, clock, acks: new AckBatcher(stream as never, listener, testEnvironment({ clock })) };
}

test('ranges cover exactly the offsets given, and could not be fewer', () => {
  const offsets = fc.array(fc.nat(60).map((small) => small + 2 ** 40));
  const property = fc.property(offsets, (given) => {
    const ranges = toRanges(given);
    const covered = [];
    for (let at = 0; at < ranges.length; at += 2) for (let n = ranges[at]; n < ranges[at + 1]; n++) covered.push(n);
    expect(covered).toEqual([...new Set(given)].sort((a, b) => a - b));
    expect(ranges.every((bound, at) => at === 0 || bound > ranges[at - 1])).toBe(true);
  });
  fc.assert(property, { seed: 4 });
});

test('acks of one turn share a request, and later ones wait for its answer', async () => {
  const { acks, sent, listener } = setUp();
  [2, 0, 1, 5].forEach((offset) => acks.add(offset));
  await nextTurn();
  acks.add(3);
  await nextTurn();
  expect(sent.map(({ ranges }) => ranges)).toEqual([[0, 3, 5, 6]]);
  sent[0].answer({});
  expect(sent[1].ranges).toEqual([3, 4]);
  expect(listener.onIdle).not.toHaveBeenCalled();
  sent[1].answer({});
  expect([acks.unconfirmed, listener.onIdle.mock.calls.length]).toEqual([0, 1]);
});

test('when the stream is lost, for whatever reason, every pending ack is put in the next at once', async () => {
  const { acks, sent, stream } = setUp();
  acks.add(0);
  await nextTurn();
  acks.add(1);
  const confirmed = acks.confirmed();
  stream.open = false;
  sent[0].answer(new HoldMQError('UNAUTHENTICATED', 'The password is wrong.', ''));
  expect(sent[1].ranges).toEqual([0, 2]);
  sent[1].answer({});
  await expect(confirmed).resolves.toBeUndefined();
});

test('a busy broker is asked again, and a final refusal is reported', async () => {
  const { acks, sent, clock, listener } = setUp();
  acks.add(7);
  const confirmed = acks.confirmed();
  await nextTurn();
  sent[0].answer(new HoldMQError('BUSY', 'Busy.', ''));
  clock.advance(1000);
  sent[1].answer(new HoldMQError('PERMISSION_DENIED', 'No.', ''));
  await expect(confirmed).rejects.toMatchObject({ code: 'PERMISSION_DENIED' });
  expect([sent.length, listener.onRefused.mock.calls.length, acks.unconfirmed]).toEqual([2, 1, 0]);
});

test('an ack is unhurried unless somebody waits for it', async () => {
  const { acks, sent } = setUp();
  acks.add(0);
  await nextTurn();
  acks.add(1);
  void acks.confirmed();
  sent[0].answer({});
  expect(sent.map(({ unhurried }) => unhurried)).toEqual([true, false]);
});
