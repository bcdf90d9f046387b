import fc from 'fast-check';
import { formatHandle, parseHandle } from '../../../../services/client/producer/handle';

const name = fc.stringMatching(/^[A-Za-z0-9_-][A-Za-z0-9_.-]{0,20}$/);

test('a handle carries any message id, and is safe in a URL or a shell', () => {
  const fields = fc.record({
    kind: fc.constantFrom('scheduled', 'transaction' as const),
    topic: name,
    broker: name,
    strayBrokers: fc.array(name),
    deliverAtMs: fc.nat(),
    messageId: fc.string({ unit: 'binary', minLength: 1 }),
    token: fc.stringMatching(/^[0-9a-f]{0,32}$/),
  });
  const roundTrip = fc.property(fields, (given) => {
    expect(formatHandle(given)).toMatch(/^[\w.,:-]+$/);
    expect(parseHandle(`${formatHandle(given)}\n`, given.kind)).toEqual(given);
  });
  fc.assert(roundTrip, { seed: 1 });
});

test('a handle stored by the first version is still read', () => {
  expect(parseHandle('scheduled:orders:broker-1,broker-0:1767225600000:aWQtMQ', 'scheduled')).toEqual({
    kind: 'scheduled',
    topic: 'orders',
    broker: 'broker-1',
    strayBrokers: ['broker-0'],
    deliverAtMs: 1767225600000,
    messageId: 'id-1',
    token: '',
  });
});

test.each([undefined, '', { handle: 'x' }, '0123abcd', 'transaction:orders:a:0:aWQ'])(
  '%p cannot be cancelled',
  (handle) => {
    expect(() => parseHandle(handle, 'scheduled')).toThrow(expect.objectContaining({ code: 'INVALID_HANDLE' }));
  },
);
