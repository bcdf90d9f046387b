import { isDeepStrictEqual } from 'node:util';
import { groupNotFound, HoldMQError, quote, topicNotFound } from '../../protocol/errors';
import type { GroupSpec, SpecsInput, TopicSpec } from '../../protocol/generated/wire';
import { groupOfDeadLetterTopic } from '../../protocol/names';
import { NAMESRV_SERVICE } from '../../protocol/services';
import { deadLetterSpec } from '../../protocol/specs';
import { formatSize } from '../../runtime/units';
import { NAMESRV_LIMITS } from '../limits';
import type { State } from '../state/state';
import type { Table } from '../state/table';
import { mergeSpecs, nextVersion, type NamedSpec } from '../state/versions';

const sameName = (kind: string, specs: readonly NamedSpec[]): HoldMQError =>
  new HoldMQError(
    'CONFLICT',
    `${specs.length} ${kind}s have the name ${quote(specs[0]!.name)}, with the ids ${specs.map(({ id }) => id).join(' and ')}: ` +
      'one was created while the brokers that knew the other were away.',
    `Delete the one that you do not want: holdmq ${kind} delete ${specs[0]!.name} --id ID`,
  );

const alive = <Spec extends NamedSpec>(specs: readonly Spec[] = []): Spec[] => specs.filter(({ deleted }) => !deleted);

/** What topics and groups have in common: a name stands for one live id, and a deletion leaves a tombstone. */
class NamedSpecs<Spec extends NamedSpec> {
  readonly #sizes = new WeakMap<readonly Spec[], number>();

  constructor(
    private readonly kind: 'topic' | 'group',
    private readonly table: (state: State) => Table<readonly Spec[]>,
    private readonly notFound: (name: string) => HoldMQError,
  ) {}

  live(state: State): Spec[] {
    return alive(this.table(state).values().flat()).sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  /** Throws `CONFLICT` if two have the name and no `id` says which. */
  find(state: State, name: string, id = ''): Spec | undefined {
    const specs = alive(this.table(state).get(name)).filter((spec) => id === '' || spec.id === id);
    if (specs.length > 1) throw sameName(this.kind, specs);
    return specs[0];
  }

  get(state: State, name: string, id = ''): Spec {
    const spec = this.find(state, name, id);
    if (spec) return spec;
    throw this.notFound(name);
  }

  conflicts(state: State, isShown: (name: string) => boolean): HoldMQError[] {
    const lists = this.table(state).values().map(alive);
    return lists
      .filter((specs) => specs.length > 1 && isShown(specs[0]!.name))
      .map((specs) => sameName(this.kind, specs));
  }

  /** Gives the spec a new version, if it differs from what is stored. */
  save(state: State, spec: Spec): Spec {
    const held = this.table(state).get(spec.name);
    if (held?.some((other) => isDeepStrictEqual(other, spec))) return spec;
    const saved = { ...spec, version: nextVersion(spec.version, state.nowMs) };
    this.table(state).set(spec.name, mergeSpecs(held, [saved]));
    return saved;
  }

  sizeBytes(state: State): number {
    let total = 0;
    for (const specs of this.table(state).values()) {
      if (!this.#sizes.has(specs)) this.#sizes.set(specs, encodedBytes({ [`${this.kind}s`]: specs }));
      total += this.#sizes.get(specs)!;
    }
    return total;
  }
}

const encodedBytes = (specs: SpecsInput): number => NAMESRV_SERVICE.RegisterBroker.responseSerialize({ specs }).length;

export const TOPICS = new NamedSpecs<TopicSpec>('topic', ({ topics }) => topics, topicNotFound);
export const GROUPS = new NamedSpecs<GroupSpec>('group', ({ groups }) => groups, groupNotFound);

/** A topic, or a group's dead letters. */
export function findReadableTopic(state: State, name: string): TopicSpec | undefined {
  const owner = groupOfDeadLetterTopic(name);
  if (owner === undefined) return TOPICS.find(state, name);
  const group = GROUPS.find(state, owner);
  return group && deadLetterSpec(group);
}

/** To be called after a change that adds to the specs. */
export function checkRoomForSpecs(state: State): void {
  const changed = state.topics.changes.size + state.groups.changes.size > 0;
  if (!changed || TOPICS.sizeBytes(state) + GROUPS.sizeBytes(state) <= NAMESRV_LIMITS.specBytes) return;
  const problem = `The topics and groups of a cluster can take ${formatSize(NAMESRV_LIMITS.specBytes)} to describe, and this would be more.`;
  throw new HoldMQError('INVALID_ARGUMENT', problem, 'Delete those that are unused.');
}
