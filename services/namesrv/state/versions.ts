import { isDeepStrictEqual } from 'node:util';
import type { BrokerSpec, GroupSpec, Specs, Subscription, TopicSpec } from '../../protocol/generated/wire';
import {
  BROKER_SETTINGS,
  firstVersion,
  GROUP_SETTINGS,
  mergeBroker,
  mergeGroup,
  mergeTopic,
  nextVersion,
  TOPIC_SETTINGS,
  withSubscriptions,
  type AnySpec,
  type MergeSpec,
  type SpecSetting,
} from '../../protocol/spec-merge';
import type { Rows, TableName, Tables } from './state';

export type NamedSpec = TopicSpec | GroupSpec;

/**
 * Gives versions to a changed copy of `held`: a new one to the spec, to each part that differs, and to the `given`
 * settings. Returns `held` itself if there is nothing to change.
 */
export type Revise<Spec> = (held: Spec | undefined, changed: Spec, nowMs: number, given?: readonly string[]) => Spec;

const reviseSettings =
  <Spec extends AnySpec>(settings: readonly SpecSetting<Spec>[]): Revise<Spec> =>
  (held, changed, nowMs, given = []) => {
    if (held && given.length === 0 && isDeepStrictEqual(held, changed)) return held;
    const version = nextVersion(changed.version, nowMs);
    if ('deleted' in changed && changed.deleted) return { ...changed, version };
    const settingVersions = { ...changed.settingVersions };
    for (const setting of settings) {
      const isSame = held !== undefined && isDeepStrictEqual(setting.read(held), setting.read(changed));
      if (!isSame || given.includes(setting.name)) settingVersions[setting.name] = version;
    }
    return { ...changed, version, settingVersions };
  };

export const reviseTopic = reviseSettings(TOPIC_SETTINGS);
export const reviseBroker = reviseSettings<BrokerSpec>(BROKER_SETTINGS);

function reviseSubscription(
  held: Subscription | undefined,
  changed: Subscription,
  version: number,
  nowMs: number,
): Subscription {
  // The group may have subscribed before, where this namesrv cannot see it. A later start would skip its backlog.
  if (!held) return { ...changed, version, filterVersion: firstVersion(nowMs), startVersion: firstVersion(nowMs) };
  return {
    ...changed,
    filterVersion: isDeepStrictEqual(held.filter, changed.filter) ? held.filterVersion : version,
    startVersion: held.generation === changed.generation ? held.startVersion : version,
  };
}

/** A subscription that `changed` leaves out gets a tombstone. */
export const reviseGroup: Revise<GroupSpec> = (held, changed, nowMs, given) => {
  const revised = reviseSettings(GROUP_SETTINGS)(held, changed, nowMs, given);
  if (revised === held || revised.deleted) return revised;
  const before = new Map(held?.subscriptions.map((subscription) => [subscription.topicId, subscription]));
  const subscriptions = revised.subscriptions.map((subscription) =>
    reviseSubscription(before.get(subscription.topicId), subscription, revised.version, nowMs),
  );
  for (const { topicId } of subscriptions) before.delete(topicId);
  return withSubscriptions(revised, subscriptions, [...revised.unsubscriptions, ...before.values()]);
};

/** A row of `topics` or `groups`, with this spec in the place of any that has its id. */
export function withSpec<Spec extends NamedSpec>(row: readonly Spec[] = [], spec: Spec): Spec[] {
  const index = row.findIndex(({ id }) => id === spec.id);
  return index < 0 ? [...row, spec] : row.with(index, spec);
}

type JoinRows<Row> = (theirs: Row | undefined, mine: Row | undefined) => Row | undefined;

const joinNamed =
  <Spec extends NamedSpec>(merge: MergeSpec<Spec>): JoinRows<readonly Spec[]> =>
  (theirs = [], mine = []) => {
    const byId = new Map<string, Spec>();
    for (const spec of [...theirs, ...mine]) byId.set(spec.id, merge(byId.get(spec.id), spec));
    return byId.size > 0 ? [...byId.values()] : undefined;
  };

/** The tables that never go back, each with the way to join the registry's row and a replica's own. */
export const JOINS: { readonly [Name in TableName]?: JoinRows<Rows[Name]> } = {
  topics: joinNamed(mergeTopic),
  groups: joinNamed(mergeGroup),
  brokers: (theirs, mine) => (theirs ? mergeBroker(mine, theirs) : mine),
  marks: (theirs = 0, mine = 0) => Math.max(theirs, mine),
};

export const allSpecs = ({ topics, groups, brokers }: Tables): Specs => ({
  topics: topics.values().flat(),
  groups: groups.values().flat(),
  brokers: brokers.values(),
});
