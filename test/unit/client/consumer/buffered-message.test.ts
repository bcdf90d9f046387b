import { BufferedMessage } from '../../../../services/client/consumer/buffered-message';
import { toMessage } from '../../../../services/client/producer/outgoing-message';
import { encodeMessage } from '../../../../services/protocol/message-codec';

const bytes = encodeMessage(toMessage({ topic: 'orders', body: 'hello', messageId: 'm' }, 1));
const failure = { topic: 'orders', queueId: 0, offset: 0, attempts: 3, lastError: 'No.', failedAtMs: 1 };
const buffered = (encoded: Buffer, queueId: number) =>
  BufferedMessage.of(encoded, { storedAtMs: 1, failure } as never, { topic: 't', broker: 'a', queueId }, 0, false);

test('a retry goes on counting attempts, and a dead letter that is read starts afresh', () => {
  expect([buffered(bytes, -1).message.attempt, buffered(bytes, 0).message.attempt]).toEqual([4, 1]);
});

test('a message that stays long lets go of the frame that it came in', () => {
  const frame = Buffer.concat([bytes, Buffer.alloc(1 << 20)]);
  const entry = buffered(frame.subarray(0, bytes.length), -1);
  const before = entry.message;
  entry.onTurnover();
  expect(entry.message).toBe(before);
  entry.onTurnover();
  expect([entry.bytes.buffer.byteLength, entry.message.body.buffer.byteLength]).toEqual([bytes.length, bytes.length]);
  expect(entry.message).toEqual(before);
});
