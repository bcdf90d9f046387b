/** A part of the log: the position of its first byte, and its length. */
export type Stretch = readonly [base: number, size: number];

/** Makes one stretch of those that follow one another without a gap. They must be in rising order. */
export function joinStretches(stretches: readonly Stretch[]): Stretch[] {
  const joined: [base: number, size: number][] = [];
  for (const [base, size] of stretches) {
    const last = joined.at(-1);
    if (last && last[0] + last[1] === base) last[1] += size;
    else joined.push([base, size]);
  }
  return joined;
}

/** Cuts stretches, which must be in rising order, at each of the positions that lies inside one. */
export function splitStretches(stretches: readonly Stretch[], positions: readonly number[]): Stretch[] {
  const fallingCuts = positions.toSorted((a, b) => b - a);
  const parts: Stretch[] = [];
  for (const [base, size] of stretches) {
    const end = base + size;
    let from = base;
    while ((fallingCuts.at(-1) ?? Infinity) < end) {
      const cut = fallingCuts.pop()!;
      if (cut <= from) continue;
      parts.push([from, cut - from]);
      from = cut;
    }
    parts.push([from, end - from]);
  }
  return parts;
}
