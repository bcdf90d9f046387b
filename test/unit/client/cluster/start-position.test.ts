import { parseStartPosition } from '../../../../services/client/cluster/start-position';

const NOW_MS = Date.UTC(2026, 5, 1);
const NINE_UTC = new Date(Date.UTC(2026, 0, 31, 9));

test.each([
  [' Earliest\r\n', 'earliest'],
  ['LATEST', 'latest'],
  [NINE_UTC, NINE_UTC],
  [NINE_UTC.getTime(), NINE_UTC],
  ['2026-01-31T09:00:00Z', NINE_UTC],
  ['2026-01-31t09:00:00.000000000z', NINE_UTC],
  ['2026-01-31T17:00:00+08:00', NINE_UTC],
  ['2026-01-31 04:00:00 -0500', NINE_UTC],
  ['2026-01-31 10:00+01', NINE_UTC],
  ['2026-01-31 9:00 UTC', NINE_UTC],
  ['2026-01-31 09:00', new Date(2026, 0, 31, 9)],
  ['2026-01-31', new Date(2026, 0, 31)],
  ['15m ago', new Date(NOW_MS - 900_000)],
  ['-1h30m', new Date(NOW_MS - 5_400_000)],
])('%p is understood', (given, position) => expect(parseStartPosition(given, NOW_MS)).toEqual(position));

test.each([
  '',
  'first',
  '1767225600',
  '2026-02-30',
  '2026-13-01',
  '2026-01-31 25:00',
  '01/02/2026',
  new Date(NaN),
  {},
  NaN,
])('%p is refused, not guessed at', (given) =>
  expect(() => parseStartPosition(given, NOW_MS)).toThrow('Give earliest, latest, or a time'),
);
