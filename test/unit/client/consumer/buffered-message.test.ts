import fc from 'fast-check';
import { BufferedMessage } from '../../../../services/client/consumer/buffered-message';
import { toMessage } from '../../../../services/client/producer/outgoing-message';
import { encodeMessage } from '../../../../services/protocol/message-codec';

const encode = (fields = {}) => encodeMessage(toMessage({ topic: 'orders', body: 'hello', ...fields }, 2 ** 41));
const failure = { topic: 'orders', queueId: 0, offset: 0, attempts: 3, lastError: 'No.', failedAtMs: 1 };
const buffered = (bytes: Buffer, queueId = 0) =>
  new BufferedMessage(bytes, { topic: 't', broker: 'a', queueId, storedAtMs: 1, failure }, 0, false);

test('its key is the order key, whatever else the message holds', () => {
  const text = fc.string({ unit: 'binary', maxLength: 200, size: 'max' });
  const fields = fc.record({ orderKey: text, body: text, keys: fc.array(text), properties: fc.record({ a: text }) });
  /** Field 11 as a fixed 32-bit number, as a later version might add. */
  const unknownField = Buffer.from([(11 << 3) | 5, 1, 2, 3, 4]);
  const property = fc.property(fields, (given) => {
    expect(buffered(Buffer.concat([unknownField, encode(given)])).key).toBe(given.orderKey);
  });
  fc.assert(property, { seed: 5 });
});

test('a retry goes on counting attempts, and a dead letter that is read starts afresh', () => {
  expect([buffered(encode(), -1).attempt, buffered(encode(), 0).attempt]).toEqual([4, 1]);
});

test('a message that stays long lets go of the frame that it came in', () => {
  const bytes = encode();
  const frame = Buffer.concat([bytes, Buffer.alloc(1 << 20)]);
  const entry = buffered(frame.subarray(0, bytes.length));
  entry.onTurnover();
  expect(entry.bytes.buffer).toBe(frame.buffer);
  entry.onTurnover();
  expect([entry.bytes.buffer.byteLength, entry.bytes]).toEqual([bytes.length, bytes]);
});
