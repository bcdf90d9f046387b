import {
  formatDuration,
  formatExactDuration,
  formatSize,
  parseDurationMs,
  parseSizeBytes,
} from '../../../services/runtime/units';

test.each([
  ['0', 0],
  ['250ms', 250],
  ['1.5s', 1500],
  [' 15 S ', 15_000],
  ['10min', 600_000],
  ['1h30m', 5_400_000],
  ['7d', 604_800_000],
])('the duration %j is %d ms', (text, durationMs) => {
  expect(parseDurationMs(text)).toBe(durationMs);
});

test.each(['', '15', '-1s', '1,5s', '1h30', 's', '1y', '1constructor'])('%j is not a duration', (text) => {
  expect(() => parseDurationMs(text)).toThrow(/Give a unit/);
});

test('sizes take binary, decimal and Kubernetes units', () => {
  expect(['64MiB', '64 mib', '64Mi', '64MB', '1B'].map(parseSizeBytes)).toEqual([2 ** 26, 2 ** 26, 2 ** 26, 64e6, 1]);
  expect(() => parseSizeBytes('64')).toThrow(/Give a unit/);
});

test('amounts are shown in their largest unit', () => {
  expect([0, 999, 90_000].map(formatDuration)).toEqual(['0ms', '999ms', '1.5m']);
  expect([0, 4 * 2 ** 20].map(formatSize)).toEqual(['0B', '4MiB']);
});

test.each(['0ms', '250ms', '1m10s', '3d', '4d4h', '1d1h1m1s1ms'])('the setting %s is shown as it was given', (text) => {
  expect(formatExactDuration(parseDurationMs(text))).toBe(text);
});
