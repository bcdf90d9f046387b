import { isLoopback, parseAddress, parseAddressList } from '../../../services/runtime/address';

test('a list may be split by commas or semicolons, with spaces and a separator at its end', () => {
  expect(parseAddressList('a:1, b.example:2; [::1]:3;')).toEqual(['a:1', 'b.example:2', '[::1]:3']);
});

test.each(['', 'host', ':80', 'host:65536', 'http://host:80', '::1:80'])('%j is not an address', (text) => {
  expect(() => parseAddressList(text)).toThrow(/HOST:PORT/);
});

test('a password in a URL given by mistake is not repeated', () => {
  expect(() => parseAddress('redis://user:secret@host:1')).toThrow('"redis://…@host:1" is not an address');
});

test('only loopback counts as loopback', () => {
  const hosts = ['127.0.0.1', '127.9.9.9', '::1', '::ffff:127.0.0.1', 'localhost'];
  expect(hosts.filter(isLoopback)).toEqual(hosts);
  expect(['0.0.0.0', '::', '', '127.0.0.1.example', 'localhost.example'].filter(isLoopback)).toEqual([]);
});
