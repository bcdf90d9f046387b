import { PendingSettlements } from '../../../../services/client/consumer/pending-settlements';

const entry = (offset: number, cursorToken: string, arrivedAtMs: number) =>
  ({ offset, attempt: 1, origin: { cursorToken, arrivedAtMs } }) as never;

test('messages from before and after a restart of the broker are settled with the later token, which covers both', () => {
  const settlements = new PendingSettlements();
  void settlements.add([entry(1, 'before', 10), entry(3, 'after', 20), entry(2, 'before', 11)], { kind: 'unstarted' });
  expect(settlements.send(1, () => 1)).toMatchObject([{ cursorToken: 'after', offsets: [1, 3, 2] }]);
});
