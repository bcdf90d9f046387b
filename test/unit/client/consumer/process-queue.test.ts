import fc from 'fast-check';
import { ProcessQueue, Slot } from '../../../../services/client/consumer/process-queue';

const steps = fc.array(
  fc.record({
    action: fc.constantFrom('add', 'add', 'add', 'start', 'start', 'ack', 'fail', 'retry', 'giveBack', 'settleOutside'),
    key: fc.constantFrom('', '', 'a', 'a', 'b', 'c'),
    pick: fc.nat(),
  }),
  { maxLength: 300, size: 'max' },
);

test('whatever happens, exactly the messages that wait for nothing can start, and the counts are right', () => {
  const property = fc.property(steps, (script) => {
    const queue = new ProcessQueue<Slot>();
    /** The unsettled messages, by rising offset. */
    const model = new Map<Slot, 'idle' | 'running' | 'resting'>();
    const inState = (state: string) => [...model].filter(([, has]) => has === state).map(([slot]) => slot);
    const isFirstOfKey = (slot: Slot) =>
      slot.key === '' || [...model.keys()].find(({ key }) => key === slot.key) === slot;
    let offset = 0;

    for (const { action, key, pick } of script) {
      const among = (slots: Slot[]) => slots[pick % slots.length];
      const from = { ack: 'running', fail: 'running', giveBack: 'running', retry: 'resting' }[action];
      const slot = among(from ? inState(from) : [...model.keys()]);
      if (action === 'add') {
        const added = new Slot(offset++, pick % 1000, key);
        queue.add(added);
        model.set(added, 'idle');
      } else if (action === 'start') {
        const [next, startable] = [queue.next(), inState('idle').filter(isFirstOfKey)];
        if (next ? !startable.includes(next) : startable.length > 0) return false;
        if (next) queue.start(next);
        if (next) model.set(next, 'running');
      } else if (slot && (action === 'ack' || action === 'settleOutside')) {
        queue.remove(slot);
        model.delete(slot);
      } else if (slot) {
        queue[action === 'fail' ? 'rest' : 'requeue'](slot);
        model.set(slot, action === 'fail' ? 'resting' : 'idle');
      }
      const sizeBytes = [...model.keys()].reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
      if (queue.count !== model.size || queue.sizeBytes !== sizeBytes) return false;
      if ([...queue.values()].map((s) => s.offset).join() !== [...model.keys()].map((s) => s.offset).join())
        return false;
      const sought = pick % (offset + 1);
      if (queue.get(sought) !== [...model.keys()].find((s) => s.offset === sought)) return false;
      if (queue.running !== inState('running').length) return false;
    }

    // Whatever is left comes out once, each key in its order.
    for (const slot of [...inState('running'), ...inState('resting')]) queue.requeue(slot);
    const drained: Slot[] = [];
    for (let next; (next = queue.next()); queue.remove(next)) drained.push(next);
    const offsets = (slots: Slot[], wanted: string) => slots.filter(({ key }) => key === wanted).map((s) => s.offset);
    expect(drained).toHaveLength(model.size);
    for (const key of 'abc') expect(offsets(drained, key)).toEqual(offsets([...model.keys()], key));
    return queue.count === 0 && queue.sizeBytes === 0;
  });
  fc.assert(property, { seed: 3, numRuns: 200 });
});

test("a batch may take a key's next message, but not one that waits for its retry", () => {
  const queue = new ProcessQueue<Slot>();
  const [first, second, third] = [0, 1, 2].map((offset) => new Slot(offset, 1, 'a'));
  for (const slot of [first, second, third]) queue.add(slot);
  queue.rest(third);
  expect(queue.follower(first)).toBe(second);
  expect(queue.follower(second)).toBeUndefined();
});
