// The fault tests are worth only as much as their checker, so each kind of fault is shown to it here.
import { checkHistory, found } from '../../support/load/check-history';

/** A message's id is its key and a number, as in `a1`. Those that begin with `_` have no key. */
const sent = (id: string) => ({ type: 'sent', id, key: id[0] === '_' ? undefined : id[0], by: 'producer' });
const confirmed = (...ids: string[]) => ids.flatMap((id) => [sent(id), { type: 'confirmed', id }]);
const failed = (id: string) => [sent(id), { type: 'failed', id }];

let runs = 0;
function run(id: string, { epoch = 1, outcome = 'handled', ...more }: Record<string, unknown> = {}) {
  const common = { id, run: `run ${++runs}`, by: `owner ${epoch}`, queue: 'broker/0', offset: Number(id.slice(1)) };
  return [
    { ...common, type: 'started', epoch, ...more },
    { ...common, type: outcome },
  ];
}

const interleaved = ([start, end]: object[], inner: object[]) => [start, ...inner, end];

function countsOf(events: object[]) {
  const { broken, marks } = checkHistory(events.flat());
  return Object.fromEntries(Object.entries(found({ ...broken, ...marks })).map(([kind, { count }]) => [kind, count]));
}

test.each<[string, object[], object]>([
  ['one key in order', [confirmed('a1', 'a2'), run('a1'), run('a2')], {}],
  ['two keys at once', [confirmed('a1', 'b2'), interleaved(run('b2'), run('a1'))], {}],
  ['unkeyed messages in any order', [confirmed('_1', '_2'), interleaved(run('_2'), run('_1'))], {}],
  ['a handler that is quicker than the confirmation', [sent('a1'), run('a1'), { type: 'confirmed', id: 'a1' }], {}],
  ['a retry in place', [confirmed('a1', 'a2'), run('a1', { outcome: 'threw' }), run('a1'), run('a2')], {}],
  ['a hand-over', [confirmed('a1', 'a2'), run('a1'), run('a2', { epoch: 2 })], {}],
  ['a message that never came', [confirmed('a1', 'a2'), run('a2')], { lost: 1 }],
  ['a failure that was never retried', [confirmed('_1'), run('_1', { outcome: 'threw' })], { lost: 1 }],
  ['a handler that died, and no successor', [confirmed('_1'), run('_1')[0]], { lost: 1, interrupted: 1 }],
  ['a message from nowhere', [run('_1')], { neverSent: 1 }],
  ['a failed send', [failed('a1'), confirmed('a2'), run('a2')], { failedSends: 1 }],
  ['a send with no answer', [sent('_1')], { unansweredSends: 1 }],
  ['a duplicate', [confirmed('_1'), run('_1'), run('_1', { offset: 2 })], { duplicates: 1 }],
  ['a swap', [confirmed('a1', 'a2'), run('a2'), run('a1')], { outOfOrder: 1 }],
  ['a swap between owners', [confirmed('a1', 'a2'), run('a2'), run('a1', { epoch: 2 })], { outOfOrder: 1 }],
  [
    'a failed send that came late',
    [failed('a1'), confirmed('a2'), run('a2'), run('a1')],
    { failedSends: 1, outOfOrder: 1 },
  ],
  [
    'a message that overtakes a retry',
    [confirmed('a1', 'a2'), run('a1', { outcome: 'threw' }), run('a2'), run('a1')],
    { outOfOrder: 1 },
  ],
  [
    'an owner that goes back',
    [confirmed('a1', 'a2'), run('a1'), run('a2'), run('a1')],
    { duplicates: 1, outOfOrder: 1 },
  ],
  [
    'a successor that goes back',
    [confirmed('a1', 'a2'), run('a1'), run('a2'), run('a1', { epoch: 2 }), run('a2', { epoch: 2 })],
    { duplicates: 2 },
  ],
  ['one key twice at once', [confirmed('a1', 'a2'), interleaved(run('a1'), run('a2'))], { overlaps: 1, outOfOrder: 1 }],
  [
    'one key on two queues at once',
    [confirmed('a1', 'a2'), interleaved(run('a1'), run('a2', { queue: 'other/0', epoch: 2 }))],
    { overlaps: 1, outOfOrder: 1 },
  ],
  [
    'a handler that outlives its lease',
    [confirmed('a1'), interleaved(run('a1', { outcome: 'aborted' }), run('a1', { epoch: 2 }))],
    { fencedOverlaps: 1, interrupted: 1 },
  ],
  ['a past owner that starts more', [confirmed('_1', '_2'), run('_1', { epoch: 2 }), run('_2')], { staleStarts: 1 }],
  [
    'two owners with one epoch',
    [confirmed('_1', '_2'), run('_1'), run('_2', { by: 'other' })],
    { leasesWithTwoOwners: 1 },
  ],
  [
    'a keyed message at two offsets',
    [confirmed('a1'), run('a1'), run('a1', { offset: 2 })],
    { keyedAndStoredTwice: 1, duplicates: 1 },
  ],
])('the checker tells what there is to tell of %s', (_, events, expected) => {
  expect(countsOf(events)).toEqual(expected);
});
