import { LIMITS, MIB } from '../../../services/protocol/limits';
import { batchOf, bodiesOf, message } from '../../support/broker/broker-client';
import { rigForEachTest, type BrokerRig } from '../../support/broker/broker-rig';
import { eventually } from '../../support/eventually';

let rig: BrokerRig;
rigForEachTest((given) => (rig = given));

const stored = async (queueId = 0) => bodiesOf(await rig.broker.pull('t', { queueId, maxMessages: 1024 }));
const series = (sequence: number, firstUnconfirmed = sequence) => ({ producerId: 'p', sequence, firstUnconfirmed });
const setState = (state: string) => rig.namesrv.call('SetBrokerState', { broker: 'a', state });

test('a batch for several queues is stored in order, and says where', async () => {
  await rig.broker.send('t', ['first']);
  const queues = [...batchOf('t', ['a', 'b']).queues, ...batchOf('t', ['c'], { queueId: 3 }).queues];
  const { result } = await rig.broker.call('Send', { batch: { topic: 't', queues } });
  expect(result).toMatchObject({ status: 'SEND_STATUS_OK', firstOffsets: [1, 0], duplicate: false, rejections: [] });
  expect([await stored(0), await stored(3)]).toEqual([['first', 'a', 'b'], ['c']]);
});

test('each malformed message is refused alone, and is never stored', async () => {
  const { rejections } = await rig.broker.send('t', [
    'good',
    Buffer.from([0x0a, 0x02, 0xff, 0xfe]),
    message('no id', { messageId: '' }),
    message(Buffer.alloc(LIMITS.bodyBytes + 1)),
    message('late', { orderKey: 'k', deliverAtMs: Date.now() + 1000 }),
    'also good',
  ]);
  expect(rejections.map(({ index, error }) => [index, error.code])).toEqual([
    [1, 'MESSAGE_MALFORMED'],
    [2, 'MESSAGE_MALFORMED'],
    [3, 'MESSAGE_TOO_LARGE'],
    [4, 'MESSAGE_MALFORMED'],
  ]);
  expect(rejections[2].error.problem).toContain(String(LIMITS.bodyBytes));
  expect(await stored()).toEqual(['good', 'also good']);
});

test.each([
  ['../escape', {}, 'INVALID_NAME'],
  ['a\0b', {}, 'INVALID_NAME'],
  ['x'.repeat(128), {}, 'INVALID_NAME'],
  ['t', { producerId: 'p', sequence: 0 }, 'INVALID_ARGUMENT'],
  ['t', { producerId: 'p'.repeat(129), sequence: 1 }, 'INVALID_ARGUMENT'],
])('a batch for %j with %j is refused at once as %s', async (topic, fields, code) => {
  await expect(rig.broker.send(topic, ['x'], fields)).rejects.toMatchObject({ code });
});

test('a batch of too many messages is refused with the limit', async () => {
  const send = rig.broker.send('t', Array(LIMITS.messagesPerBatch + 1).fill(Buffer.alloc(0)));
  await expect(send).rejects.toThrow(`the limit is ${LIMITS.messagesPerBatch}`);
});

test('a topic or queue that does not exist is refused, and nothing of the batch is stored', async () => {
  await rig.restart({ specWaitMs: 0 });
  await expect(rig.broker.send('other', ['x'])).rejects.toMatchObject({ code: 'TOPIC_NOT_FOUND' });
  const queues = [...batchOf('t', ['a']).queues, ...batchOf('t', ['b'], { queueId: 4 }).queues];
  await expect(rig.broker.call('Send', { batch: { topic: 't', queues } })).rejects.toThrow('are 0 to 3');
  expect(await stored()).toEqual([]);
});

test('batches that overtake their topic wait for it, in order', async () => {
  const { stream, frames } = rig.broker.open('SendStream');
  stream.send({
    batches: [batchOf('new', ['1'], series(1)), batchOf('new', ['2'], series(2, 1)), batchOf('t', ['x'])],
  });
  await eventually(() => expect(frames).toHaveLength(1));
  await rig.createTopic('new');
  await eventually(() => expect(frames.flatMap(({ results }) => results)).toHaveLength(3));
  expect(bodiesOf(await rig.broker.pull('new'))).toEqual(['1', '2']);
});

test('a resend is stored once, also after a restart, and gets its rejections again', async () => {
  const contents = ['once', message('bad', { messageId: '' })];
  await rig.broker.send('t', contents, series(1));
  const again = { status: 'SEND_STATUS_OK', duplicate: true, rejections: [{ index: 1 }] };
  expect(await rig.broker.send('t', contents, series(1))).toMatchObject(again);
  await rig.restart();
  expect(await rig.broker.send('t', contents, series(1))).toMatchObject(again);
  expect(await stored()).toEqual(['once']);
});

test('only the next sequence is taken, unless the producer has given up on those before it', async () => {
  await rig.broker.send('t', ['1'], series(1));
  await expect(rig.broker.send('t', ['3'], series(3, 2))).rejects.toMatchObject({ code: 'OUT_OF_SEQUENCE' });
  await rig.broker.send('t', ['3'], series(3, 3));
  await rig.broker.send('t', ['2, which was given up'], series(2));
  expect(await stored()).toEqual(['1', '3']);
});

test('a stream answers a frame of batches in one frame, each on its own, and ends after the last answer', async () => {
  const { stream, frames, closed } = rig.broker.open('SendStream');
  const batches = [batchOf('t', ['1'], series(1)), batchOf('no such', ['x']), batchOf('t', ['2'], series(2, 1))];
  stream.send({ batches });
  stream.end();
  expect(await closed).toBeUndefined();
  const answers = frames.map(({ results }) => results.map(({ sequence, error }) => error?.code ?? sequence));
  expect(answers.flat().sort()).toEqual([1, 2, 'INVALID_NAME']);
  expect(answers.at(-1)).toEqual(expect.arrayContaining([1, 2]));
});

test('a draining broker takes only keyed sends, and a sealed one none, but both confirm a resend', async () => {
  await rig.broker.send('t', ['before'], series(1));
  const keyed = () => rig.broker.send('t', [message('keyed', { orderKey: 'k' })]);
  await setState('BROKER_STATE_DRAINING');
  await keyed();
  await expect(rig.broker.send('t', ['unkeyed'])).rejects.toMatchObject({ code: 'NOT_WRITABLE' });
  await setState('BROKER_STATE_SEALED');
  await expect(keyed()).rejects.toMatchObject({ code: 'NOT_WRITABLE' });
  expect(await rig.broker.send('t', ['before'], series(1))).toMatchObject({ duplicate: true });
  await setState('BROKER_STATE_ACTIVE');
  await rig.broker.send('t', ['after']);
  expect(await stored()).toEqual(['before', 'keyed', 'after']);
});

test('a topic that is closed for writing, and dead letters, take no sends', async () => {
  await rig.subscribe('g', 't');
  await rig.namesrv.call('UpdateTopic', { topic: 't', settings: { writeDisabled: true } });
  for (const topic of ['t', '%DLQ%g']) {
    await expect(rig.broker.send(topic, ['x'])).rejects.toMatchObject({ code: 'TOPIC_DISABLED' });
  }
});

test('200 messages of 1 MiB at once are each stored or refused as busy, and the channel goes on', async () => {
  await rig.restart({ maxPendingSendBytes: 4 * MIB });
  const large = message(Buffer.alloc(MIB));
  const results = await Promise.allSettled(Array.from({ length: 200 }, () => rig.broker.send('t', [large])));
  const refusals = results.filter((result) => result.status === 'rejected').map(({ reason }) => reason.code);
  expect(refusals.filter((code) => code !== 'BUSY')).toEqual([]);
  expect((await rig.broker.send('t', ['small'])).firstOffsets).toEqual([200 - refusals.length]);
});
