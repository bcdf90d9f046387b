import fc from 'fast-check';
import {
  compileFilter,
  filterOfTags,
  normalizeFilter,
  refuseMistakenTags,
} from '../../../../services/protocol/filter/filter';
import { isSelectableTag } from '../../../../services/protocol/message';

const check = (tags: string, stored?: string) => () => refuseMistakenTags(normalizeFilter({ tags }), { tags: stored });

test.each([
  ['paid, refunded', 'Write "paid || refunded"'],
  ['paid,refunded', 'Write "paid || refunded"'],
  ['paid;refunded', 'Write "paid || refunded"'],
  ['paid | refunded', 'Write "paid || refunded"'],
  ['paid ||| refunded', 'Write "paid || refunded"'],
  ['paid OR refunded', 'Write "paid || refunded"'],
  ['paid or refunded', 'Write "paid || refunded"'],
  ['已付，退款', 'Write "已付 || 退款"'],
  ['["paid", "refunded"]', 'Write "paid || refunded"'],
  [`'paid'`, 'Write "paid"'],
  [`'paid || refunded'`, 'Write "paid || refunded"'],
  ['(paid || refunded)', 'Write "paid || refunded"'],
  ['paid && refunded', 'For either, write "paid || refunded"'],
  ['order.*', `"TAGS STARTSWITH 'order.'"`],
  ['order.#', `"TAGS STARTSWITH 'order.'"`],
  ['*.paid', `"TAGS ENDSWITH '.paid'"`],
  ['a*b*c', 'Tags have no wildcards'],
  ['!paid', `"TAGS <> 'paid' OR TAGS IS NULL"`],
  [`region = 'eu'`, `the SQL filter "region = 'eu'"`],
  ['total>100', 'the SQL filter "total>100"'],
  [`TAGS IN ('a', 'b')`, `the SQL filter "TAGS IN ('a', 'b')"`],
  ['region IS NOT NULL', 'the SQL filter "region IS NOT NULL"'],
])('%s is refused with the right spelling, unless the group has it already', (tags, advice) => {
  expect(check(tags)).toThrow(advice);
  expect(check(tags, 'paid')).toThrow(expect.objectContaining({ code: 'INVALID_FILTER' }));
  expect(check(tags, tags)).not.toThrow();
});

test.each([
  '',
  '*',
  'paid || refunded',
  'order.paid.v2',
  'urn:shop:order',
  'on hold',
  'research and development',
  'ORDER',
  'draft->paid',
  'C#',
  '50%',
  'R&D',
  "it's",
  'paid (late)',
  'a/b@c+d',
  '已付款 || مدفوع || оплачен',
])('%p is taken', (tags) => expect(check(tags)).not.toThrow());

test('a list names any tag that a message can have, and nothing else', () => {
  const tag = fc.string({ minLength: 1, unit: fc.constantFrom(...`ab |,*='!(`) }).filter(isSelectableTag);
  const holds = fc.property(fc.uniqueArray(tag, { minLength: 1 }), (tags) => {
    const filter = normalizeFilter(filterOfTags(tags));
    refuseMistakenTags(filter);
    expect(compileFilter(filter).tags).toEqual(tags.toSorted());
  });
  fc.assert(holds, { seed: 1 });
});
