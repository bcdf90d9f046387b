import fc from 'fast-check';
import { OffsetBits } from '../../../../services/broker/store/state/offset-bits';
import { OffsetRanges } from '../../../../services/broker/store/state/offset-ranges';

const SETTINGS = { seed: 1, numRuns: 300 };
const between = (from: number, to: number) => Array.from({ length: Math.max(0, to - from) }, (_, at) => from + at);

test('ranges behave as the set of their offsets, and no two of them touch', () => {
  const range = fc.tuple(fc.nat(50), fc.nat(8));
  fc.assert(
    fc.property(fc.array(range, { maxLength: 20 }), fc.nat(60), fc.nat(60), (added, from, to) => {
      const ranges = new OffsetRanges();
      for (const [first, length] of added) ranges.add(first, first + length);
      const model = new Set(added.flatMap(([first, length]) => between(first, first + length)));
      const nextMissing = (offset: number) => between(offset, 100).find((each) => !model.has(each));
      expect([ranges.nextMissing(from), ranges.has(from)]).toEqual([nextMissing(from), model.has(from)]);
      expect(ranges.missingBetween(from, to)).toBe(between(from, to).filter((offset) => !model.has(offset)).length);
      expect(ranges.rangeCount).toBe([...model].filter((offset) => !model.has(offset - 1)).length);
    }),
    SETTINGS,
  );
});

test('bits behave as a set, also after being saved, and beyond 2^32', () => {
  const offset = fc.nat(4000).map((small) => 2 ** 32 - 2000 + small);
  fc.assert(
    fc.property(fc.uniqueArray(offset, { maxLength: 60 }), fc.nat(), offset, offset, (added, mask, from, to) => {
      const original = new OffsetBits();
      for (const each of added.sort((a, b) => a - b)) original.add(each);
      const kept = added.filter((_, at) => (mask >> (at % 31)) & 1);
      for (const each of [...added, from]) if (!kept.includes(each)) original.delete(each);
      const bits = new OffsetBits();
      bits.restore(original.save());
      expect([bits.size, original.size, bits.has(from)]).toEqual([kept.length, kept.length, kept.includes(from)]);
      expect(bits.next(from)).toBe(kept.find((each) => each >= from) ?? Infinity);
      expect(bits.countBetween(from, to)).toBe(kept.filter((each) => from <= each && each < to).length);
    }),
    SETTINGS,
  );
});
