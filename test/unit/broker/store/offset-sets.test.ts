import fc from 'fast-check';
import { AckedOffsets } from '../../../../services/broker/store/state/acked-offsets';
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

test.each([0, 2 ** 32 - 2048])('acknowledged offsets from %i on behave as a set, also after being saved', (base) => {
  const size = 6200;
  // Near the edges of words and chunks.
  const place = fc
    .tuple(fc.nat(5), fc.constantFrom(0, 0, 32, 500), fc.integer({ min: -2, max: 2 }))
    .map(([chunk, bit, off]) => Math.max(0, 1024 * chunk + bit + off));
  const range = fc.oneof(
    fc.tuple(place, place),
    place.map((from) => [from, from + 1]),
  );
  fc.assert(
    fc.property(fc.array(range, { maxLength: 12 }), fc.array(range, { minLength: 5 }), (added, asked) => {
      const original = new AckedOffsets();
      original.add(0, base);
      const model = new Uint8Array(size);
      for (const [from, to] of added) {
        const mostBytes = original.sizeBytes + original.growthBytes([base + from, base + to]);
        original.add(base + from, base + to);
        if (base + from > original.floor) expect(original.sizeBytes).toBeLessThanOrEqual(mostBytes);
        model.fill(1, from, to);
      }
      const { ranges, chunks = [] } = JSON.parse(JSON.stringify(original.save()));
      const restored = new AckedOffsets();
      for (let at = 0; at < ranges.length; at += 2) restored.add(ranges[at], ranges[at + 1]);
      restored.addSaved(chunks);

      const isIn = (offset: number) => model[offset] ?? Number(base > 0);
      const edges = between(0, size)
        .filter((offset) => isIn(offset) !== isIn(offset - 1))
        .map((offset) => base + offset);
      for (const acked of [original, restored]) {
        expect([acked.floor, acked.end]).toEqual([base + model.indexOf(0), base + model.lastIndexOf(1) + 1]);
        expect(acked.toPairs()).toEqual(base > 0 ? [0, ...edges] : edges);
        expect(acked.sizeBytes === 0).toBe(acked.floor === acked.end);
        for (const [from, to] of asked) {
          expect([
            acked.has(base + from),
            acked.nextMissing(base + from),
            acked.missingBetween(base + from, base + to),
          ]).toEqual([
            model[from] === 1,
            base + model.indexOf(0, from),
            model.subarray(from, to).filter((bit) => bit === 0).length,
          ]);
        }
      }
    }),
    { ...SETTINGS, numRuns: 60 },
  );
});
