import { firstWhere } from '../../../runtime/binary-search';

/** A set of offsets that is mostly one run from 0: a floor, and the ranges above it. */
export class OffsetRanges {
  /** Alternately the first offset of a range and the one after its last. No two ranges touch. */
  readonly #bounds: number[] = [];

  /** The lowest offset that is not in the set. */
  get floor(): number {
    return this.#bounds[0] === 0 ? this.#bounds[1]! : 0;
  }

  /** How many ranges lie above the floor. */
  get rangeCount(): number {
    return this.#bounds.length / 2 - (this.#bounds[0] === 0 ? 1 : 0);
  }

  has(offset: number): boolean {
    return this.#boundsUpTo(offset) % 2 === 1;
  }

  /** The lowest offset at or above `offset` that is not in the set. */
  nextMissing(offset: number): number {
    const passed = this.#boundsUpTo(offset);
    return passed % 2 === 1 ? this.#bounds[passed]! : offset;
  }

  add(from: number, to: number): void {
    if (from >= to) return;
    const [low, high] = [this.#boundsUpTo(from - 1), this.#boundsUpTo(to)];
    const fresh = [...(low % 2 === 0 ? [from] : []), ...(high % 2 === 0 ? [to] : [])];
    this.#bounds.splice(low, high - low, ...fresh);
  }

  /** How many offsets from `from` up to `to` are not in the set. */
  missingBetween(from: number, to: number): number {
    let missing = Math.max(0, to - from);
    for (let at = this.#boundsUpTo(from) & ~1; missing > 0 && at < this.#bounds.length; at += 2) {
      if (this.#bounds[at]! >= to) break;
      missing -= Math.min(to, this.#bounds[at + 1]!) - Math.max(from, this.#bounds[at]!);
    }
    return missing;
  }

  /** The stretches below `end` that are not in the set, each as its first offset and the one after its last. */
  *gapsBelow(end: number): Generator<[from: number, to: number]> {
    for (let at = 0; at <= this.#bounds.length; at += 2) {
      const from = this.#bounds[at - 1] ?? 0;
      const to = Math.min(end, this.#bounds[at] ?? Infinity);
      if (from < to) yield [from, to];
    }
  }

  toPairs(): number[] {
    return [...this.#bounds];
  }

  #boundsUpTo(offset: number): number {
    return firstWhere(this.#bounds.length, (at) => this.#bounds[at]! > offset);
  }
}
