import fc from 'fast-check';
import {
  compileFilter,
  describeFilter,
  normalizeFilter,
  sameFilter,
} from '../../../../services/protocol/filter/filter';
import { LIMITS } from '../../../../services/protocol/limits';
import type { Message } from '../../../../services/protocol/message';

const RUNS = { seed: 92, numRuns: 500 };

const message = (properties = {}, tag = '') => ({ properties, tag }) as Message;

/** Tells false from unknown by asking the negation too. */
function truth(sql, properties = {}, tag = '') {
  if (compileFilter({ sql }).matches(message(properties, tag))) return true;
  return compileFilter({ sql: `NOT (${sql}\n)` }).matches(message(properties, tag)) ? false : null;
}

describe('tag filters', () => {
  test.each([undefined, null, {}, { tags: '*' }, { tags: '  ' }, { tags: 'a || *' }, { sql: ' ' }])(
    '%j takes all messages, untagged ones too',
    (filter) => {
      expect(normalizeFilter(filter)).toEqual({ tags: '', sql: '' });
      expect(compileFilter(filter).matchesAll).toBe(true);
      expect(compileFilter(filter).matches(message())).toBe(true);
    },
  );

  test('tags are trimmed and matched exactly', () => {
    const filter = compileFilter({ tags: ' paid||已退款 || paid ||' });
    expect(filter.tags).toEqual(['paid', '已退款']);
    const taken = ['paid', 'Paid', 'pai', '已退款', ''].filter((tag) => filter.matches(message({}, tag)));
    expect(taken).toEqual(['paid', '已退款']);
  });

  test.each([{ tags: '||' }, { tags: 'a', sql: 'b = 1' }, { tags: ['a'] }])('%j is refused', (filter) => {
    expect(() => normalizeFilter(filter as never)).toThrow(expect.objectContaining({ code: 'INVALID_FILTER' }));
  });
});

describe('SQL filters', () => {
  test.each([
    ['a > 1', { a: '1.5' }, true],
    ['a = 0.0', { a: '0' }, true],
    ['a = 1', { a: ' 1.0 ' }, true],
    ["a = '1'", { a: '1.0' }, false],
    ['a > 1', { a: '99999999999' }, true],
    ['a = 9007199254740993L', { a: '9007199254740993' }, true],
    ['a = 9007199254740993', { a: '9007199254740992' }, false],
    ['a IN (1e18, -2.5)', { a: '1000000000000000000' }, true],
    ['a IN (1, -2.5)', { a: '-2.50' }, true],
    ['a = 0', { a: '' }, null],
    ['a = 16', { a: '0x10' }, null],
    ['a > 1', { a: 'Infinity' }, null],
    ["a > 1 OR b = 'x'", { a: 'many', b: 'x' }, true],
    ["a > 1 AND b = 'x'", { b: 'y' }, false],
    ['NOT a = 1', { a: '2' }, true],
    ['a != 1', { a: '2' }, true],
    ['a <> 1', {}, null],
    ['a = 1 OR b = 1 AND c = 1', { a: '1', c: '0' }, true],
    ['a between -1 and +1 and -a < .5', { a: '1' }, true],
    ['a NOT BETWEEN b AND 3', { a: '4' }, true],
    ["a NOT IN ('x', 'y')", {}, null],
    ["a IN ('x', 'it''s')", { a: "it's" }, true],
    ["a CONTAINS '' AND a STARTSWITH 'ab' AND a NOT ENDSWITH 'ab'", { a: 'abc' }, true],
    ["a NOT CONTAINS 'x'", {}, null],
    ['a = b', {}, null],
    ['a = b', { a: '1', b: '1.0' }, false],
    ['a < b', { a: '9', b: '10' }, true],
    ['a = TRUE AND a', { a: 'True' }, true],
    ['a = FALSE', { a: 'yes' }, null],
    ['a > 1 = FALSE', { a: '0' }, true],
    ['a IS NULL AND b IS NOT NULL', { A: '1', b: '' }, true],
    ['constructor IS NULL AND __proto__ IS NULL AND toString IS NULL', {}, true],
    ["__proto__ = 'x'", JSON.parse('{"__proto__": "x"}'), true],
    ["`x-region` = '--' /* why */ AND app.地区 = '华东' -- done", { 'x-region': '--', 'app.地区': '华东' }, true],
  ])('%s on %j is %s', (sql, properties, expected) => {
    expect(truth(sql, properties)).toBe(expected);
  });

  test('TAGS is the tag, and is missing in an untagged message', () => {
    expect(truth("TAGS IN ('paid')", {}, 'paid')).toBe(true);
    expect(truth('TAGS IS NULL', { TAGS: 'paid' })).toBe(true);
  });

  test.each([
    ['a = ', 5, 'expected a property or a value'],
    ['a == 1', 4, 'expected a property or a value'],
    ["a = 'x", 5, 'never closed'],
    ['a = "eu"', 5, 'single quotes'],
    ['a = ‘eu’', 5, 'single quotes'],
    ["a LIKE 'x%'", 3, 'CONTAINS'],
    ['x-y = 1', 2, 'backticks'],
    ['a = 1 && b = 2', 7, 'AND'],
    ['a = NULL', 5, 'IS NULL'],
    ["a > 'x'", 5, 'expected a number'],
    ["1 = 'x'", 5, 'expected a number'],
    ['a BETWEEN 2 AND 1', 11, 'reversed'],
    ["a IN ('x', 1)", 12, 'list of texts'],
    ['a CONTAINS b', 12, 'single quotes'],
    ['a = 1x', 5, 'not a number'],
    ['a = 1e999', 5, 'too large'],
    ['(a = 1', 7, 'expected ")"'],
    ["a = '😀' OR 5", 12, 'expected a condition'],
    ['-- nothing', 11, 'expected a property'],
  ])('%s is refused at position %d', (sql, position, cause) => {
    expect(() => normalizeFilter({ sql })).toThrow(`position ${position} `);
    expect(() => normalizeFilter({ sql })).toThrow(cause);
  });

  test('length and nesting are limited, and a long flat filter is not nesting', () => {
    const nested = (depth) => ({ sql: `${'('.repeat(depth)}a${')'.repeat(depth)}` });
    expect(compileFilter(nested(LIMITS.filterNesting)).matches(message({ a: 'true' }))).toBe(true);
    for (const filter of [nested(LIMITS.filterNesting + 1), { sql: 'NOT '.repeat(4000) }, { sql: '+'.repeat(9000) }]) {
      expect(() => normalizeFilter(filter)).toThrow('limit of 64');
    }
    expect(() => normalizeFilter({ tags: 'a'.repeat(LIMITS.filterCharacters + 1) })).toThrow('16384');
    const flat = Array.from({ length: 1200 }, (_, n) => `a = ${n}`).join(' OR ');
    expect(truth(flat, { a: '1199' })).toBe(true);
  });

  test('random conditions agree with three-valued logic', () => {
    // With false as 0, unknown as 0.5 and true as 1, AND is the minimum and OR the maximum.
    const operators = { '=': [0], '<>': [-1, 1], '<': [-1], '<=': [-1, 0], '>': [1], '>=': [0, 1] };
    const number = fc.integer({ min: -4, max: 4 }).map((halves) => halves / 2);
    const comparison = fc
      .tuple(fc.constantFrom('a', 'b'), fc.constantFrom(...Object.keys(operators)), number)
      .map(([name, operator, value]) => ({
        sql: `${name}${operator}${value}`,
        value: (row) =>
          typeof row[name] === 'number' ? +operators[operator].includes(Math.sign(row[name] - value)) : 0.5,
      }));
    const { condition } = fc.letrec((tie) => ({
      condition: fc.oneof(
        { maxDepth: 4 },
        comparison,
        tie('condition').map((x) => ({ sql: `not (${x.sql})`, value: (row) => 1 - x.value(row) })),
        fc.tuple(tie('condition'), tie('condition'), fc.boolean()).map(([x, y, and]) => ({
          sql: `(${x.sql}) ${and ? 'And' : 'OR'} (${y.sql})`,
          value: (row) => (and ? Math.min : Math.max)(x.value(row), y.value(row)),
        })),
      ),
    }));
    const cell = fc.oneof(number, fc.constant('text'));
    const agrees = ({ sql, value }, row) => {
      const properties = Object.fromEntries(Object.entries(row).map(([name, given]) => [name, String(given)]));
      expect(truth(sql, properties)).toBe([false, null, true][value(row) * 2]);
    };
    fc.assert(fc.property(condition, fc.record({ a: cell, b: cell }, { requiredKeys: [] }), agrees), RUNS);
  });

  test('any text is refused as a filter, or has a stable spelling and runs without failing', () => {
    const words = "a b TAGS ` ' 'x' 1 1.5 1L - + ( ) , = <> < AND OR NOT IS NULL TRUE IN BETWEEN CONTAINS -- /*".split(
      ' ',
    );
    const soup = fc.tuple(fc.array(fc.constantFrom(...words), { maxLength: 5 }), fc.constantFrom('', ' '));
    const text = fc.oneof(
      fc.string(),
      soup.map(([parts, gap]) => parts.join(gap)),
    );
    let accepted = 0;
    const behaves = (source, field, value) => {
      let normal;
      try {
        normal = normalizeFilter({ [field]: source });
      } catch (error) {
        return expect(error.code).toBe('INVALID_FILTER');
      }
      if (normal.sql !== '') accepted++;
      expect(normalizeFilter(normal)).toEqual(normal);
      expect(typeof compileFilter(normal).matches(message({ a: value, b: '1' }, value))).toBe('boolean');
    };
    fc.assert(fc.property(text, fc.constantFrom('sql', 'tags'), fc.string(), behaves), { ...RUNS, numRuns: 4000 });
    expect(accepted).toBeGreaterThan(50);
  });
});

test('filters that differ only in spelling are the same', () => {
  expect(sameFilter({ tags: 'b||a' }, { tags: 'a || b', sql: '' })).toBe(true);
  expect(sameFilter(null, { tags: '*' })).toBe(true);
  expect(sameFilter({ sql: "a!=-1 and b in('x','y')" }, { sql: "a <> -1 AND b IN ('x', 'y')" })).toBe(true);
  expect(sameFilter({ sql: "a = 'x'" }, { sql: "A = 'x'" })).toBe(false);
  expect(sameFilter({ tags: 'a' }, { sql: 'a' })).toBe(false);
});

test('a filter is described on one line, with control characters escaped', () => {
  expect([null, { tags: 'a\u001b' }, { sql: 'a > 1' }].map(describeFilter)).toEqual([
    'all messages',
    'tags "a\\u001b"',
    'SQL "a > 1"',
  ]);
});
