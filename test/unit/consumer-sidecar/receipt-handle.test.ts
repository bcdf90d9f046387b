import { formatReceiptHandle, parseReceiptHandle } from '../../../services/consumer-sidecar/receipt-handle';

const handleOf = (leaseToken: string, cursorToken: string) =>
  formatReceiptHandle({
    entry: { origin: { broker: 'broker-0' }, offset: 2 ** 40 },
    attempt: 3,
    lease: { leaseToken, cursorToken },
    inPlace: true,
  } as never);

test('a handle carries all that settles its delivery, even when pasted with a line end', () => {
  expect(parseReceiptHandle(`${handleOf('g/%DLQ%h/1', 'g/%DLQ%h/0//s.1/run')}\r\n`)).toEqual({
    group: 'g',
    topic: '%DLQ%h',
    broker: 'broker-0',
    leaseToken: 'g/%DLQ%h/1',
    cursorToken: 'g/%DLQ%h/0//s.1/run',
    offset: 2 ** 40,
    attempt: 3,
    inPlace: true,
  });
});

test.each([
  ['is empty', ''],
  ['is cut short', handleOf('g/t/1', 'g/t/2').slice(0, -2)],
  ['is very long', handleOf(`g/t/${'1'.repeat(5000)}`, 'g/t/2')],
  ['names two groups', handleOf('g/t/1', 'other/t/2')],
  ['names two topics', handleOf('g/t/1', 'g/t2/2')],
])('a handle that %s is refused', (_, handle) => {
  expect(() => parseReceiptHandle(handle)).toThrow(expect.objectContaining({ code: 'INVALID_HANDLE' }));
});
