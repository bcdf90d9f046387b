import { SettleBatcher } from '../../../services/consumer-sidecar/settle-batcher';
import { HoldMQError } from '../../../services/protocol/errors';
import { systemClock } from '../../../services/runtime/clock';

const EXTEND = { kind: 'SETTLEMENT_KIND_EXTENDED', timeoutMs: 1000 } as const;

/** The broker refuses every request that names one of the `lost` offsets. */
function setUp(lost: number[] = []) {
  const accepted: string[] = [];
  const callBroker = async (_topic, _broker, _method, { settlement: { cursorToken, offsets } }) => {
    if (offsets.some((offset) => lost.includes(offset))) throw new HoldMQError('LEASE_LOST', 'It is lost.', '');
    accepted.push(`${cursorToken} ${offsets}`);
  };
  const batcher = new SettleBatcher({ callBroker, environment: { clock: systemClock } } as never);
  const settle = (offset: number, fields = {}) =>
    batcher.settle(
      { group: 'g', topic: 't', broker: 'b', cursorToken: 'q0', memberId: '', attempt: 1, offset, ...fields },
      EXTEND,
    );
  return { accepted, settle };
}

test('the settlements of a queue share a request, which names no offset twice', async () => {
  const { accepted, settle } = setUp();
  await Promise.all([settle(1), settle(2), settle(2), settle(7, { cursorToken: 'q1' }), settle(2, { attempt: 2 })]);
  expect(accepted).toEqual(['q0 1,2', 'q0 2', 'q1 7']);
});

test('a message that is refused fails alone', async () => {
  const { settle } = setUp([3, 4]);
  const outcomes = await Promise.allSettled([0, 1, 2, 3, 4, 5, 6].map((offset) => settle(offset)));
  expect(outcomes.flatMap(({ status }, offset) => (status === 'rejected' ? [offset] : []))).toEqual([3, 4]);
});
