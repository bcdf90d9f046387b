import fc from 'fast-check';
import { PendingAcks } from '../../../../services/client/consumer/pending-acks';
import { HoldMQError } from '../../../../services/protocol/errors';
import { offsetsInRanges } from '../../../../services/protocol/ranges';

const offsetsOf = (list) => list.flatMap(({ ranges }) => [...offsetsInRanges(ranges)]);

test('every ack reaches the broker, through any lost streams and passing refusals', () => {
  const actions = fc.array(fc.constantFrom('add', 'add', 'send', 'confirm', 'refuse', 'loseStream'), { size: 'large' });
  const property = fc.property(actions, (script) => {
    const acks = new PendingAcks();
    const stored = new Set<number>();
    let inFlight = [];
    let added = 0;
    let requestId = 0;
    const confirm = (request) => {
      for (const offset of offsetsOf(request.held)) stored.add(offset);
      acks.onOutcome(request.requestId, undefined);
    };
    for (const action of [...script, 'send']) {
      if (action === 'add') acks.add(`queue-${added % 2}`, added++, true);
      else if (action === 'send') inFlight.push(...acks.send(() => ++requestId));
      else if (action === 'confirm' && inFlight.length > 0) confirm(inFlight.shift());
      else if (action === 'refuse' && inFlight.length > 0) {
        acks.onOutcome(inFlight.shift().requestId, new HoldMQError('BUSY', '', ''));
      } else if (action === 'loseStream') {
        acks.onStreamLost();
        inFlight = [];
      }
      expect(acks.count).toBe(added - stored.size);
    }
    inFlight.forEach(confirm);
    expect([stored.size, acks.count]).toEqual([added, 0]);
  });
  fc.assert(property, { seed: 1 });
});

test('an ack from a lost session does not pass for one of the next, which may have the same message', () => {
  const acks = new PendingAcks();
  acks.add('token', 7, true);
  acks.send(() => 1);
  acks.onSessionLost();
  acks.onStreamLost();
  const [{ held, lost }] = acks.send(() => 2);
  expect([offsetsOf(held), offsetsOf(lost)]).toEqual([[], [7]]);
});

test('acks that somebody waits for are synced at once, and a refusal for good reaches whoever waits', async () => {
  const acks = new PendingAcks();
  acks.add('token', 0, true);
  expect(acks.send(() => 1)).toMatchObject([{ deferSync: true }]);
  acks.add('token', 1, true);
  const confirmed = acks.confirmed();
  expect(acks.send(() => 2)).toMatchObject([{ deferSync: false }]);
  acks.onOutcome(1, undefined);
  acks.onOutcome(2, new HoldMQError('PERMISSION_DENIED', 'No.', ''));
  await expect(confirmed).rejects.toMatchObject({ code: 'PERMISSION_DENIED' });
  expect(acks.count).toBe(0);
});
