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

const failing = (id: string) => run(id, { outcome: 'threw' });
const dead = (id: string) => ({ type: 'dead', id });
const redrive = (id: string) => [dead(id), { type: 'redriving', id }];
const reset = (to: string) => [{ type: 'resetting', to }, { type: 'reset' }];
const filter = (...tags: string[]) => ({ type: 'filter', tags });
const tagged = (id: string, tag: string) => [
  { ...sent(id), tag },
  { type: 'confirmed', id },
];
const fault = (harsh: boolean, atMs = 0) => [
  { type: 'fault', fault: 'it', harsh, atMs },
  { type: 'healed', fault: 'it', atMs },
];

function batch(ids: string[], outcome = 'handled') {
  const name = `batch ${++runs}`;
  const all = ids.map((id) => run(id, { batch: name, outcome }));
  return [...all.map(([start]) => start), ...all.map(([, end]) => end)];
}

/** A run that is told to abort, and works on during `inner`. */
function aborted(id: string, reason: string, inner: object[], more = {}) {
  const [start, end] = run(id, { outcome: 'aborted', ...more });
  return [start, { ...start, type: 'signalled', reason }, ...inner, end];
}

function countsOf(events: object[], second: 'marks' | 'unexcused' = 'marks') {
  const findings = checkHistory(events.flat().map((event) => ({ atMs: 0, ...event })));
  return Object.fromEntries(
    Object.entries(found({ ...findings.broken, ...findings[second] })).map(([kind, { count }]) => [kind, count]),
  );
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
  ['a swap', [confirmed('a1', 'a2'), run('a2'), run('a1')], { outOfOrder: 2 }],
  ['a swap between owners', [confirmed('a1', 'a2'), run('a2'), run('a1', { epoch: 2 })], { outOfOrder: 1 }],
  [
    'a failed send that came late',
    [failed('a1'), confirmed('a2'), run('a2'), run('a1')],
    { failedSends: 1, outOfOrder: 2 },
  ],
  [
    'a message that overtakes a retry',
    [confirmed('a1', 'a2'), run('a1', { outcome: 'threw' }), run('a2'), run('a1')],
    { outOfOrder: 2 },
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
    [confirmed('a1', 'a2'), interleaved(run('a1'), run('a2', { queue: 'other/0' }))],
    { overlaps: 1, outOfOrder: 1 },
  ],
  [
    'a handler that outlives its lease',
    [confirmed('a1'), interleaved(run('a1', { outcome: 'aborted' }), run('a1', { epoch: 2 }))],
    { fencedOverlaps: 1, interrupted: 1 },
  ],
  ['a key whose epoch falls', [confirmed('a1', 'a2'), run('a1', { epoch: 2 }), run('a2')], { staleStarts: 1 }],
  ['two keys with their own epochs', [confirmed('a1', 'b2'), run('a1', { epoch: 2 }), run('b2')], {}],
  ['a batch of one key', [confirmed('a1', 'a2'), batch(['a1', 'a2'])], {}],
  [
    'a batch that fails, and comes back in halves',
    [confirmed('a1', 'a2'), batch(['a1', 'a2'], 'threw'), batch(['a1']), batch(['a2'])],
    {},
  ],
  ['a batch out of order', [confirmed('a1', 'a2'), batch(['a2', 'a1'])], { outOfOrder: 2 }],
  ['a dead letter', [confirmed('a1', 'a2'), failing('a1'), run('a2'), dead('a1')], {}],
  ['a dead letter that never failed', [confirmed('a1'), dead('a1')], { deadWithoutFailing: 1 }],
  [
    'a message that overtakes the last attempt of a dead letter',
    [confirmed('a1', 'a2'), failing('a1'), run('a2'), failing('a1'), dead('a1')],
    { outOfOrder: 2 },
  ],
  ['a redrive', [confirmed('a1', 'a2'), failing('a1'), run('a2'), redrive('a1'), run('a1', { offset: 9 })], {}],
  ['a redrive that never came', [confirmed('a1'), failing('a1'), redrive('a1')], { lost: 1 }],
  [
    'a redrive beside its key',
    [confirmed('a1', 'a2'), failing('a1'), redrive('a1'), interleaved(run('a2'), run('a1'))],
    { overlaps: 1 },
  ],
  [
    'a replay',
    [confirmed('a1', 'a2'), run('a1'), run('a2'), reset('earliest'), run('a1'), run('a2')],
    { duplicates: 2 },
  ],
  [
    'a replay that leaves one out',
    [confirmed('_1', '_2'), run('_1'), run('_2'), reset('earliest'), run('_2')],
    { duplicates: 1, notReplayed: 1 },
  ],
  ['a reset that skips too much', [confirmed('a1'), reset('latest'), confirmed('a2')], { lost: 1 }],
  [
    'a wider filter that skips its new tag',
    [filter('x'), tagged('_1', 'y'), filter('x', 'y'), tagged('_2', 'y')],
    { lost: 1 },
  ],
  ['a narrower filter', [tagged('_1', 'y'), filter('x')], {}],
  ['a member that gets what it did not ask for', [tagged('_1', 'y'), run('_1', { filter: ['x'] })], { filteredOut: 1 }],
  [
    'a keyed message at two offsets',
    [confirmed('a1'), run('a1'), run('a1', { offset: 2 })],
    { keyedAndStoredTwice: 1, duplicates: 1 },
  ],
])('the checker tells what there is to tell of %s', (_, events, expected) => {
  expect(countsOf(events)).toEqual(expected);
});

test.each<[string, object[], object]>([
  ['a duplicate after a harsh fault', [confirmed('_1'), run('_1'), fault(true), run('_1')], {}],
  ['a duplicate after a gentle one', [confirmed('_1'), run('_1'), fault(false), run('_1')], { duplicates: 1 }],
  ['a duplicate long after a fault', [fault(true, -60_000), confirmed('_1'), run('_1'), run('_1')], { duplicates: 1 }],
  [
    'two replays for one reset',
    [confirmed('_1'), run('_1'), reset('earliest'), run('_1'), run('_1')],
    { duplicates: 1 },
  ],
  ['a failed send with no fault', [failed('_1')], { failedSends: 1 }],
  ['a send that is never answered', [sent('_1')], { unansweredSends: 1 }],
  [
    'a member that exits under a handler',
    [confirmed('_1'), run('_1', { outcome: 'died' }), run('_1')],
    { abandoned: 1 },
  ],
  ['an abort with no cause', [confirmed('_1'), aborted('_1', 'LEASE_LOST', []), run('_1')], { aborts: 1 }],
  [
    'a successor beside a handler that timed out',
    [confirmed('a1'), aborted('a1', 'HANDLER_TIMEOUT', run('a1', { epoch: 2 }))],
    {},
  ],
  ['the same under one epoch', [confirmed('a1'), aborted('a1', 'HANDLER_TIMEOUT', run('a1'))], { overlaps: 1 }],
  [
    'the same under a lower epoch',
    [confirmed('a1'), aborted('a1', 'HANDLER_TIMEOUT', run('a1'), { epoch: 2 })],
    { staleStarts: 1 },
  ],
  [
    'a successor beside a handler that was not told',
    [confirmed('a1'), fault(true), interleaved(run('a1'), run('a1', { epoch: 2 }))],
    { unwarnedOverlaps: 1 },
  ],
])('the checker tells what the faults do not excuse of %s', (_, events, expected) => {
  expect(countsOf(events, 'unexcused')).toEqual(expected);
});
