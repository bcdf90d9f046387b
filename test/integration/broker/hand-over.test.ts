import fc from 'fast-check';
import { rigForEachTest, type BrokerRig } from '../../support/broker/broker-rig';

let rig: BrokerRig;
rigForEachTest((given) => (rig = given));

const MESSAGES = 24;
const offsetsIn = ({ runs }): number[] => runs.flatMap((run) => run.messages.map((_, at) => run.firstOffset + at));

/** What one owner does with the messages that it pulls, in turn, before it lets the queue go. */
const tenure = fc.record({
  maxMessages: fc.integer({ min: 1, max: MESSAGES }),
  verdicts: fc.array(fc.constantFrom('ack', 'retry', 'dead', 'in place', 'nothing'), { minLength: 1, maxLength: 6 }),
});

test('however owners settle and hand over, one has the queue at a time and gets exactly what is unsettled', async () => {
  await rig.broker.send('t', Array(MESSAGES).fill('x'));
  let groups = 0;
  const property = fc.asyncProperty(fc.array(tenure, { minLength: 2, maxLength: 5 }), async (tenures) => {
    const queue = await rig.subscribe(`g${++groups}`, 't');
    const unsettled = new Set(Array(MESSAGES).keys());
    let [owners, lastEpoch] = [0, 0];
    const own = async ({ maxMessages, verdicts }) => {
      const member = rig.broker.consume();
      const { leaseToken, cursorToken, epoch, floor } = await member.acquire(queue);
      expect(++owners).toBe(1);
      expect(epoch).toBeGreaterThan(lastEpoch);
      lastEpoch = epoch;
      const offsets = offsetsIn(await member.pull({ leaseToken }, { offset: floor, maxMessages }));
      expect(offsets).toEqual([...unsettled].slice(0, maxMessages));

      const frame = { acks: [], nacks: [], releases: [{ leaseToken }] };
      for (const [at, offset] of offsets.entries()) {
        const verdict = verdicts[at % verdicts.length];
        if (verdict === 'nothing') continue;
        const [deadLetter, inPlace] = [verdict === 'dead', verdict === 'in place'];
        if (verdict === 'ack') frame.acks.push({ cursorToken, ranges: [offset, offset + 1] });
        else frame.nacks.push({ leaseToken, offset, attempt: 1, deadLetter, inPlace });
        if (!inPlace) unsettled.delete(offset);
      }
      owners--;
      await Promise.all(member.frame(frame));
      member.stream.end();
    };
    await Promise.all(tenures.map(own));
    expect(await rig.broker.progress(queue.group)).toMatchObject({ lag: unsettled.size, owner: '' });
  });
  await fc.assert(property, { seed: 2621, numRuns: 25 });
});
