import { checkName, checkReadableTopic } from '../../../services/protocol/names';

test.each(['orders', 'a.b-c_D9', 'x'.repeat(127)])('%s is a name', (name) => {
  expect(checkName('topic', name)).toBe(name);
});

test.each(['', '.', '..', '../a', 'a/b', 'a\\b', 'a\0', 'a\n', 'a b', '订单', '%DLQ%g', 'x'.repeat(128), undefined])(
  '%j is refused, with the rule',
  (name) => {
    expect(() => checkName('topic', name)).toThrow(/1 to 127 characters/);
  },
);

test('a refusal does not pass control characters on', () => {
  expect(() => checkName('group', '\u001b[2J\u009b')).toThrow('"\\u001b[2J\\u009b" is not a valid group name');
});

test("readers may name a group's dead letters", () => {
  const topic = `%DLQ%${'g'.repeat(127)}`;
  expect(checkReadableTopic(topic)).toBe(topic);
  expect(() => checkReadableTopic('%DLQ%a/b')).toThrow(/not a valid group name/);
});
