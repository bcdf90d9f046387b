import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Caller } from '../../../../services/runtime/security/caller';
import { readUsers } from '../../../../services/runtime/security/users';

const directory = mkdtempSync(join(tmpdir(), 'holdmq-'));
afterAll(() => rmSync(directory, { recursive: true }));

function read(text: string) {
  writeFileSync(join(directory, 'users.yaml'), text);
  return readUsers(join(directory, 'users.yaml'));
}

test('a file saved on Windows reads the same, and passwords stay as typed', () => {
  writeFileSync(join(directory, 'password'), 'from a file\r\n');
  const lines = ['users:', '- name: a', '  password: 0123', '- name: b', '  passwordFile: password', ''];
  expect(read(`\ufeff${lines.join('\r\n')}`).map(({ password }) => password)).toEqual(['0123', 'from a file']);
});

test.each([
  ['users: [{ name: a }]', /user a needs a password/],
  ['users: [{ name: a, password: s3cret }, { name: a, password: s3cret }]', /listed twice/],
  ['users: [{ name: a, password: s3cret, topics: { t: [write] } }]', /users.0.topics.t.0 is wrong/],
  ['users: [{ name: a, password s3cret }]', /users.0 has an unknown setting/],
  ['users:\n  - name: a\n    password: "s3cret', /line 3/],
  ['users:\n  - name: a\n    password: *s3cret', /quotes/],
  ['users:\n  - name: a\n    password: !s3cret x', /line 3/],
  ['', /top level/],
])('%j is refused with its cause, and without its password', (text, cause) => {
  expect(() => read(text)).toThrow(cause);
  expect(() => read(text)).not.toThrow(/s3cret/);
});

test('rights go by name or prefix, admin includes the others, and dead letters go with their group', () => {
  const [user] = read(`users:
  - name: a
    password: p
    topics: { orders: [publish], 'team-*': [admin], '*': [] }
    groups: { billing: [consume] }`);
  const caller = new Caller(user.name, user);
  const topics = ['orders', 'orders2', 'team-x', 'team', '%DLQ%billing', '%DLQ%team-x'];
  expect(topics.filter((name) => caller.may('publish', 'topic', name))).toEqual(['orders', 'team-x']);
  expect(topics.filter((name) => caller.may('consume', 'topic', name))).toEqual(['team-x', '%DLQ%billing']);
  expect(caller.may('admin', 'group', 'billing')).toBe(false);
});
