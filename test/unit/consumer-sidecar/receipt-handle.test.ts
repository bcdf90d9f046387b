import { formatReceiptHandle, parseReceiptHandle } from '../../../services/consumer-sidecar/receipt-handle';

const handleOf = (cursorToken: string, holder: 'member' | 'receipt' = 'member') =>
  formatReceiptHandle(
    {
      entry: { origin: { broker: 'broker-0', cursorToken }, offset: 2 ** 40, attempt: 3 },
      session: { memberId: 'c0ffee' },
    } as never,
    holder,
  );

const cursorToken = 'g/%DLQ%h/0//s.1/run';
const message = { group: 'g', topic: '%DLQ%h', broker: 'broker-0', cursorToken, offset: 2 ** 40, attempt: 3 };

test('a handle carries all that settles its delivery, even when pasted with a line end', () => {
  expect(parseReceiptHandle(`${handleOf(cursorToken)}\r\n`)).toEqual({ ...message, memberId: 'c0ffee' });
  expect(parseReceiptHandle(handleOf(cursorToken, 'receipt'))).toEqual({ ...message, memberId: '' });
});

test("a handle of 0.1.0 names its message and a holder that is gone, and needs the rights of its cursor's group", () => {
  const parsed = parseReceiptHandle(`broker-0:other/topic/1:${cursorToken}:1099511627776:3:p`);
  expect(parsed).toEqual({ ...message, memberId: 'other/topic/1' });
});

test('a handle that is cut short anywhere is refused', () => {
  const handle = handleOf(cursorToken);
  for (let length = 0; length < handle.length; length++) {
    expect(() => parseReceiptHandle(handle.slice(0, length))).toThrow('is not a receipt handle');
  }
});

test('a handle that is very long is refused', () => {
  const handle = handleOf(`g/t/${'1'.repeat(5000)}`);
  expect(() => parseReceiptHandle(handle)).toThrow(expect.objectContaining({ code: 'INVALID_HANDLE' }));
});
