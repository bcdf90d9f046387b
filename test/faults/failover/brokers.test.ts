import { found, groupBy, trace } from '../../support/load/check-history';
import { growAndRetire, loseBroker, restartBrokers } from '../../support/load/scenarios/brokers';
import { play } from '../../support/load/stage';

jest.setTimeout(300_000);

test.each(['killed', 'frozen', 'stalled'] as const)(
  'with one of two brokers %s no send fails, keyed ones wait and keep their order, and the backlog arrives',
  async (how) => {
    const { broken, marks, meanwhile } = await play(loseBroker(how));
    const { failedSends, unansweredSends } = marks;
    expect(found({ ...broken, failedSends, unansweredSends })).toEqual({});

    const ids = (type: string) => new Set(meanwhile.filter((event) => event.type === type).map(({ id }) => id));
    const [confirmed, handled] = [ids('confirmed'), ids('handled')];
    // Those of the first half have had time to fail over.
    const sends = meanwhile.filter(({ type }) => type === 'sent');
    const early = sends.slice(0, sends.length / 2);
    const [keyed, unkeyed] = [early.filter(({ key }) => key), early.filter(({ key }) => !key)];
    expect(unkeyed.filter(({ id }) => handled.has(id)).length).toBeGreaterThan(unkeyed.length / 2);
    expect(new Set(keyed.map(({ id }) => confirmed.has(id)))).toEqual(new Set([true, false]));
    const fromTheLostOne = meanwhile.filter(({ type, broker }) => type === 'confirmed' && broker === 'broker-0');
    const sentMeanwhile = ids('sent');
    expect(fromTheLostOne.filter(({ id }) => sentMeanwhile.has(id))).toEqual([]);
  },
);

test('restarting each broker gracefully fails no send, loses nothing, repeats nothing and aborts no handler', async () => {
  const { broken, marks, exitCodes } = await play(restartBrokers);
  expect([found({ ...broken, ...marks }), exitCodes]).toEqual([{}, [0, 0]]);
});

test('adding a broker and queues, and retiring a broker, leave no mark, and only its keys move', async () => {
  const { broken, marks, events } = await play(growAndRetire);
  expect(found({ ...broken, ...marks })).toEqual({});
  const keyed = [...trace(events).messages.values()].filter(({ key }) => key);
  const homes = groupBy(keyed, ({ key }) => key!).map((all) => [...new Set(all.map(({ runs }) => runs[0].queue))]);
  const journeys = homes.map(([first, ...later]) => `${first.split('/')[0]} moved ${later.length} times`);
  expect(new Set(journeys)).toEqual(new Set(['broker-0 moved 1 times', 'broker-1 moved 0 times']));
});
