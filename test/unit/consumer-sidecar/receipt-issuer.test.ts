import { setImmediate } from 'node:timers/promises';
import { Activity } from '../../../services/consumer-sidecar/activity';
import { ReceiptIssuer } from '../../../services/consumer-sidecar/receipt-issuer';
import { RecentReceipts } from '../../../services/consumer-sidecar/recent-receipts';
import { HoldMQError } from '../../../services/protocol/errors';
import { deferred } from '../../../services/runtime/deferred';
import { testEnvironment } from '../../support/environment';
import { FakeClock } from '../../support/fake-clock';

/** Lets promises settle before and after the time passes. */
async function advance(clock: FakeClock, byMs: number) {
  await setImmediate();
  clock.advance(byMs);
  await setImmediate();
}

/** A call whose poller gives it these offsets, take by take. The test decides when each one's receipt is on disk. */
function receive(takes: number[][], limits = {}) {
  const clock = new FakeClock();
  const receipts = takes.flat().map(() => deferred());
  const deliveryOf = (offset: number) => ({
    entry: { origin: { broker: 'b', cursorToken: 'g/t/0' }, offset, attempt: 1 },
    toReceipt: () => receipts[offset].promise,
  });
  const poller = { group: 'g', take: async () => (takes.shift() ?? []).map(deliveryOf) };
  const caller = new AbortController();
  const call = { clock, receipts, caller, returned: [] as string[], answer: undefined as unknown };
  const batcher = { settle: async ({ offset }, { kind }) => call.returned.push(`${offset} ${kind}`) };
  const recent = new RecentReceipts(undefined, clock);
  const issuer = new ReceiptIssuer(recent, batcher as never, new Activity(clock), clock, testEnvironment().logger);
  const poll = { maxMessages: 9, timeoutMs: 30_000, waitMs: 15_000, timeLeftMs: Infinity, answerWithinMs: Infinity };
  issuer.receive(poller as never, { ...poll, signal: caller.signal, ...limits }).then(
    (issued) => (call.answer = issued.map(({ delivery }) => delivery.entry.offset)),
    (error) => (call.answer = error.code),
  );
  return call;
}

const returned = (...offsets: number[]) => offsets.map((offset) => `${offset} SETTLEMENT_KIND_UNSTARTED`);

test('a call is answered only once its receipts are on disk, in the order of its messages', async () => {
  const call = receive([[0, 1]]);
  call.receipts[1].resolve();
  await advance(call.clock, 10);
  expect(call.answer).toBeUndefined();
  call.receipts[0].resolve();
  await advance(call.clock, 0);
  expect([call.answer, call.returned]).toEqual([[0, 1], []]);
});

test('the receipts of a caller that has gone are returned at no cost, whenever they come', async () => {
  const call = receive([[0, 1]]);
  call.receipts[0].resolve();
  await advance(call.clock, 10);
  call.caller.abort();
  await advance(call.clock, 0);
  expect([call.answer, call.returned]).toEqual([[], returned(0)]);
  call.receipts[1].resolve();
  await advance(call.clock, 0);
  expect(call.returned).toEqual(returned(0, 1));
});

test("a broker that is away holds up another's messages for a second, and its own are returned", async () => {
  const call = receive([[0, 1]]);
  call.receipts[1].resolve();
  await advance(call.clock, 1000);
  call.receipts[0].resolve();
  await advance(call.clock, 0);
  expect([call.answer, call.returned]).toEqual([[1], returned(0)]);
});

test("the answer keeps to the caller's deadline while the broker is away", async () => {
  const call = receive([[0]], { timeLeftMs: 800, answerWithinMs: 900 });
  await advance(call.clock, 899);
  expect(call.answer).toBeUndefined();
  await advance(call.clock, 1);
  call.receipts[0].resolve();
  await advance(call.clock, 0);
  expect([call.answer, call.returned]).toEqual([[], returned(0)]);
});

test('a call whose messages were taken back, or whose broker stays away, waits for others', async () => {
  const call = receive([[0], [1], [2]]);
  await advance(call.clock, 0);
  call.receipts[0].reject(new HoldMQError('LEASE_LOST', 'It was taken back.', ''));
  call.receipts[2].resolve();
  await advance(call.clock, 5000);
  expect(call.answer).toEqual([2]);
});

test('a broker that refuses receipts fails the call with its reason', async () => {
  const call = receive([[0], [1]]);
  await advance(call.clock, 0);
  call.receipts[0].reject(new HoldMQError('BUSY', 'It has its limit.', ''));
  await advance(call.clock, 0);
  expect(call.answer).toBe('BUSY');
});
