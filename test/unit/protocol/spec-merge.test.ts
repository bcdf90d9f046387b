import fc from 'fast-check';
import { reviseBroker, reviseGroup, reviseTopic } from '../../../services/namesrv/state/versions';
import { mergeBroker, mergeGroup, mergeTopic } from '../../../services/protocol/spec-merge';
import { groupTombstone, topicTombstone } from '../../../services/protocol/tombstones';
import { groupSpec, subscription, topicSpec } from '../../support/store/contents';

const START_MS = Date.UTC(2026, 0, 1);
const topicId = fc.constantFrom('orders', 'refunds');
const setting = (values: object) =>
  fc.record(values, { requiredKeys: [] }).map((fields) => (spec) => ({ ...spec, ...fields }));
const inSubscription = (id: string, change) => (group) => ({
  ...group,
  subscriptions: group.subscriptions.flatMap((each) => (each.topicId === id ? change(each) : [each])),
});

const topicChange = fc.oneof(
  { weight: 20, arbitrary: setting({ retentionMs: fc.nat(3), dropUnread: fc.boolean(), queues: fc.nat(9) }) },
  { weight: 1, arbitrary: fc.constant((topic) => topicTombstone(topic, { atMs: START_MS, awaitedBrokers: [] })) },
);

const groupChange = fc.oneof(
  setting({ paused: fc.boolean(), pullBatchSize: fc.nat(3) }),
  fc.nat(3).map((maxAttempts) => (group) => ({ ...group, retry: { ...group.retry, maxAttempts } })),
  fc.nat(3).map((delayMs) => (group) => ({ ...group, retry: { ...group.retry, delaysMs: [delayMs] } })),
  fc.tuple(topicId, fc.nat()).map(([id, generation]) => (group) => {
    if (group.subscriptions.some((each) => each.topicId === id)) {
      return inSubscription(id, (each) => [{ ...each, generation }])(group);
    }
    return { ...group, subscriptions: [...group.subscriptions, subscription(id, { generation })] };
  }),
  fc.tuple(topicId, fc.string()).map(([id, tags]) => inSubscription(id, (each) => [{ ...each, filter: { tags } }])),
  topicId.map((id) => inSubscription(id, () => [])),
);

/** Three copies that went their own ways from one spec, with clocks that tie and run backwards. */
const diverged = (first, revise, change) => {
  const origin = revise(undefined, first, START_MS);
  const history = fc.array(fc.tuple(change, fc.nat(5)), { maxLength: 6 });
  const copy = history.map((steps) =>
    steps.reduce(
      (spec, [step, second]) => (spec.deleted ? spec : revise(spec, step(spec), START_MS + 1000 * second)),
      origin,
    ),
  );
  return fc.tuple(copy, copy, copy);
};

test.each([
  ['topic', mergeTopic, diverged(topicSpec('orders', { keptFrom: null }), reviseTopic, topicChange)],
  [
    'group',
    mergeGroup,
    diverged(groupSpec('billing', [subscription('orders')], { unsubscriptions: [] }), reviseGroup, groupChange),
  ],
])('copies of a %s agree once they have been merged, in whichever order', (_kind, merge, copies) => {
  fc.assert(
    fc.property(copies, ([a, b, c]) => {
      expect(merge(a, a)).toEqual(a);
      expect(merge(a, b)).toEqual(merge(b, a));
      // namesrv merges what the brokers bring, and each broker merges the result with its own.
      const inNamesrv = merge(merge(a, b), c);
      for (const copy of [a, b, c]) expect(merge(copy, inNamesrv)).toEqual(inNamesrv);
    }),
    { seed: 11, numRuns: 1000 },
  );
});

test("a broker's last epoch never falls, whichever copy was changed later", () => {
  const fields = { name: 'old', version: 1, storeId: 's', reason: '', settingVersions: {} };
  const broker = mergeBroker(undefined, { ...fields, state: 'BROKER_STATE_SEALED' });
  const higher = reviseBroker(broker, { ...broker, lastEpoch: 9 }, START_MS);
  const later = [{ lastEpoch: 4 }, { state: 'BROKER_STATE_ACTIVE' as const }];
  for (const other of later.map((change) => reviseBroker(broker, { ...broker, ...change }, START_MS + 1000))) {
    expect(mergeBroker(higher, other)).toMatchObject({ lastEpoch: 9, state: other.state });
    expect(mergeBroker(other, higher)).toEqual(mergeBroker(higher, other));
  }
});

test('a tombstone outlasts a later change that knew nothing of it', () => {
  const group = mergeGroup(undefined, groupSpec('billing', []));
  const deleted = reviseGroup(group, groupTombstone(group), START_MS + 1000);
  const paused = reviseGroup(group, { ...group, paused: true }, START_MS + 2000);
  expect([mergeGroup(deleted, paused), mergeGroup(paused, deleted)]).toEqual([deleted, deleted]);
});

test('of two copies from 0.1.0 the newer has its way, and its subscription outranks one made on old specs', () => {
  const older = groupSpec('billing', [subscription('orders')], { version: START_MS });
  const newer = groupSpec('billing', [subscription('orders', { generation: 2 })], {
    version: START_MS + 1,
    paused: true,
  });
  const merged = mergeGroup(mergeGroup(undefined, newer), older);
  expect(merged).toMatchObject({ paused: true, subscriptions: [{ generation: 2 }] });

  const unaware = mergeGroup(undefined, groupSpec('billing', []));
  const subscriptions = [subscription('orders', { generation: 9 })];
  const subscribedAgain = reviseGroup(unaware, { ...unaware, subscriptions }, START_MS + 5000);
  expect(mergeGroup(merged, subscribedAgain).subscriptions).toMatchObject([{ generation: 2 }]);
});

test('a subscription that a replica of 0.1.0 added to an upgraded group gets versions, which the registry can hold', () => {
  const upgraded = mergeGroup(undefined, groupSpec('billing', [subscription('orders')], { version: START_MS }));
  const subscriptions = [...upgraded.subscriptions, subscription('refunds', { generation: 2 })];
  const row = { ...upgraded, version: START_MS + 1, subscriptions };
  const merged = mergeGroup(mergeGroup(upgraded, row), row);
  expect(merged.subscriptions[0]).toEqual(upgraded.subscriptions[0]);
  expect(merged.subscriptions[1]).toMatchObject({ topicId: 'refunds', version: 0, filterVersion: START_MS + 1 });
  expect(JSON.parse(JSON.stringify(merged))).toEqual(merged);
});
