import { nextVersion } from '../protocol/spec-merge';
import { tombstoneKeys, withoutTombstones } from '../protocol/tombstones';
import { brokersInUse, hasStored, MARK, specStamp, type State } from './state/state';
import type { Table } from './state/table';
import { allSpecs, type NamedSpec } from './state/versions';

function removeFrom<Spec extends NamedSpec>(table: Table<readonly Spec[]>, tombstones: ReadonlySet<string>): void {
  for (const [name, specs] of table.entries()) {
    const left = specs.flatMap((spec) => withoutTombstones(spec, tombstones) ?? []);
    if (left.length === 0) table.delete(name);
    else if (specs.some((spec, index) => spec !== left[index])) table.set(name, left);
  }
}

/** Removes tombstones from the registry once every broker in use has stored them. The brokers' links pass that on. */
export class TombstoneCollector {
  /** The tombstones that the registry had at a `specStamp`. Later ones wait their turn, so changes cannot starve these. */
  #batch: { readonly stamp: number; readonly tombstones: ReadonlySet<string> } = { stamp: 0, tombstones: new Set() };

  /** A registry that was just emptied needs its tombstones, to tell a deleted topic from one that is on its way. */
  tick(state: State): void {
    const stamp = specStamp(state);
    if (state.offline || state.inGrace || this.#batch.tombstones.size > 0 || this.#batch.stamp === stamp) return;
    const { topics, groups } = allSpecs(state);
    this.#batch = { stamp, tombstones: new Set([...topics, ...groups].flatMap(tombstoneKeys)) };
  }

  /** Returns what must follow once the changes are made. */
  collect(state: State): (() => void) | undefined {
    const { stamp, tombstones } = this.#batch;
    if (tombstones.size === 0 || state.offline || state.inGrace) return undefined;
    if (!brokersInUse(state).every(({ name }) => hasStored(state, name, stamp))) return undefined;
    // Specs that have changed in this transaction may include a tombstone that was made again, for a retired broker.
    if (state.topics.changes.size + state.groups.changes.size > 0) return undefined;
    removeFrom(state.topics, tombstones);
    removeFrom(state.groups, tombstones);
    if (state.topics.changes.size + state.groups.changes.size > 0) {
      state.marks.set(MARK.collection, nextVersion(state.marks.get(MARK.collection) ?? 0, state.nowMs));
    }
    return () => (this.#batch = { stamp: 0, tombstones: new Set() });
  }
}
