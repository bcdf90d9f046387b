import type { BrokerSpec, GroupSpec, Specs, TopicSpec } from '../../../protocol/generated/wire';
import { deadLetterSpec } from '../../../protocol/specs';
import { groupOfDeadLetterTopic } from '../../../protocol/names';

/** Specs of one kind, tombstones included. */
class Shelf<Spec extends { id: string; name: string; version: number; deleted: boolean }> {
  readonly byId = new Map<string, Spec>();
  /** Of two live specs with one name, the one that was here first. */
  readonly #byName = new Map<string, Spec>();

  isNewer = (spec: Spec): boolean => spec.version > (this.byId.get(spec.id)?.version ?? -1);

  put(specs: readonly Spec[]): void {
    if (specs.length === 0) return;
    for (const spec of specs) if (this.isNewer(spec)) this.byId.set(spec.id, spec);
    this.#byName.clear();
    for (const spec of this.live()) if (!this.#byName.has(spec.name)) this.#byName.set(spec.name, spec);
  }

  named(name: string): Spec | undefined {
    return this.#byName.get(name);
  }

  withId(id: string): Spec | undefined {
    const spec = this.byId.get(id);
    return spec?.deleted ? undefined : spec;
  }

  live(): Spec[] {
    return [...this.byId.values()].filter((spec) => !spec.deleted);
  }
}

/** The newest spec that this broker has seen of each topic, group and broker. Look-ups leave tombstones out. */
export class SpecCatalog {
  readonly #topics = new Shelf<TopicSpec>();
  readonly #groups = new Shelf<GroupSpec>();
  readonly #brokers = new Map<string, BrokerSpec>();

  /** Also finds a group's dead letters. */
  topic(name: string): TopicSpec | undefined {
    const groupName = groupOfDeadLetterTopic(name);
    if (groupName === undefined) return this.#topics.named(name);
    const group = this.group(groupName);
    return group && deadLetterSpec(group);
  }

  /** Also finds a group's dead letters. */
  topicById(id: string): TopicSpec | undefined {
    const groupId = groupOfDeadLetterTopic(id);
    if (groupId === undefined) return this.#topics.withId(id);
    const group = this.groupById(groupId);
    return group && deadLetterSpec(group);
  }

  group(name: string): GroupSpec | undefined {
    return this.#groups.named(name);
  }

  groupById(id: string): GroupSpec | undefined {
    return this.#groups.withId(id);
  }

  broker(name: string): BrokerSpec | undefined {
    return this.#brokers.get(name);
  }

  topics(): TopicSpec[] {
    return this.#topics.live();
  }

  groups(): GroupSpec[] {
    return this.#groups.live();
  }

  /** With tombstones. */
  all(): Specs {
    const [topics, groups] = [[...this.#topics.byId.values()], [...this.#groups.byId.values()]];
    return { topics, groups, brokers: [...this.#brokers.values()] };
  }

  /** Whether there is a tombstone. A topic that is merely unknown is not deleted. */
  isTopicDeleted(id: string): boolean {
    const groupId = groupOfDeadLetterTopic(id);
    return groupId === undefined ? this.#topics.byId.get(id)?.deleted === true : this.isGroupDeleted(groupId);
  }

  isGroupDeleted(id: string): boolean {
    return this.#groups.byId.get(id)?.deleted === true;
  }

  /** Those of `specs` that would change the catalogue. */
  newer({ topics, groups, brokers }: Specs): Specs {
    return {
      topics: topics.filter(this.#topics.isNewer),
      groups: groups.filter(this.#groups.isNewer),
      brokers: brokers.filter((spec) => spec.version > (this.#brokers.get(spec.name)?.version ?? -1)),
    };
  }

  /** For the store alone, which has logged them. */
  put(specs: Specs): void {
    this.#topics.put(specs.topics);
    this.#groups.put(specs.groups);
    for (const spec of this.newer(specs).brokers) this.#brokers.set(spec.name, spec);
  }
}
