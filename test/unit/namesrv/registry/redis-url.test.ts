import { parseRedisUrl } from '../../../../services/namesrv/registry/redis-url';

test.each([
  ['redis://cache', { host: 'cache', port: 6379, db: 0, password: undefined, tls: undefined }],
  [' redis://:secret@cache:7000/3\n', { port: 7000, db: 3, username: undefined, password: 'secret' }],
  ['redis://secret@cache/', { username: undefined, password: 'secret', db: 0 }],
  ['redis://app:p%40ss@[::1]:1', { host: '::1', username: 'app', password: 'p@ss' }],
  ['redis://:a/b#c@d:e%@cache', { host: 'cache', password: 'a/b#c@d:e%' }],
  ['REDISS://cache.example.test', { tls: { servername: 'cache.example.test' } }],
])('%j is understood', (url, expected) => {
  expect(parseRedisUrl(url)).toMatchObject(expected);
});

test.each([
  'cache:6379',
  'http://:secret@cache',
  'redis://:secret@',
  'redis://:secret@cache:99999',
  'redis://:secret@cache?db=x',
])('%j is refused without being shown', (url) => {
  expect(() => parseRedisUrl(url)).toThrow(
    expect.objectContaining({ code: 'INVALID_CONFIG', message: expect.not.stringContaining('secret') }),
  );
});
