import type { BrokerSpec, GroupSpec, Specs, TopicSpec } from '../../protocol/generated/wire';
import type { Rows, TableName, Tables } from './state';

export type NamedSpec = TopicSpec | GroupSpec;

/** The time, so that a change made with stale knowledge still outranks earlier ones. */
export const nextVersion = (previous: number, nowMs: number): number => Math.max(previous + 1, Math.floor(nowMs));

/**
 * The version of a broker's first record lies below all others, and falls with time. So a record that an emptied
 * registry makes for an emptied volume gives way to the true one, as soon as another broker brings that back.
 */
export const firstBrokerVersion = (nowMs: number): number => 1e12 - Math.floor(nowMs / 100);

const newer = <Spec extends { version: number }>(held: Spec | undefined, offered: Spec): Spec =>
  held && held.version >= offered.version ? held : offered;

/** The newest copy of each id. */
export function mergeSpecs<Spec extends NamedSpec>(held: readonly Spec[] = [], offered: readonly Spec[]): Spec[] {
  const byId = new Map(held.map((spec) => [spec.id, spec]));
  for (const spec of offered) byId.set(spec.id, newer(byId.get(spec.id), spec));
  return [...byId.values()];
}

/** The tables that never go back, each with the way to join the registry's row and a replica's own. */
export const JOINS: {
  readonly [Name in TableName]?: (theirs: Rows[Name] | undefined, mine: Rows[Name]) => Rows[Name];
} = {
  topics: mergeSpecs,
  groups: mergeSpecs,
  brokers: newer<BrokerSpec>,
  marks: (theirs = 0, mine) => Math.max(theirs, mine),
};

/** Takes those of a broker's specs that are newer. */
export function takeSpecs({ topics, groups, brokers }: Tables, offered: Specs): void {
  for (const spec of offered.topics) topics.set(spec.name, mergeSpecs(topics.get(spec.name), [spec]));
  for (const spec of offered.groups) groups.set(spec.name, mergeSpecs(groups.get(spec.name), [spec]));
  for (const spec of offered.brokers) brokers.set(spec.name, newer(brokers.get(spec.name), spec));
}

export const allSpecs = ({ topics, groups, brokers }: Tables): Specs => ({
  topics: topics.values().flat(),
  groups: groups.values().flat(),
  brokers: brokers.values(),
});
