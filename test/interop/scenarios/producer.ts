import { randomBytes } from 'node:crypto';
import { eventually } from '../../support/eventually';
import type { Rig } from '../features';
import { texts } from '../sdk-cluster';

export function describeProducer(rig: Rig) {
  const open = async (check?: Parameters<Rig['sdk']['producer']>[1]) => {
    const place = await rig.place();
    const [producer, consumer] = await Promise.all([rig.sdk.producer(place, check), rig.sdk.simpleConsumer(place)]);
    return { ...place, producer, consumer };
  };

  test.concurrent('a transaction that is left open is decided by the checker, also after "unknown"', async () => {
    const asked: string[] = [];
    const { topic, producer, consumer } = await open(({ text, tag }) => {
      asked.push(text);
      return text === 'unsure' && asked.indexOf(text) === asked.lastIndexOf(text) ? 'UNKNOWN' : (tag as 'COMMIT');
    });
    await producer.send({ body: 'kept', tag: 'COMMIT', transactional: true });
    await producer.send({ body: 'dropped', tag: 'ROLLBACK', transactional: true });
    await producer.send({ body: 'unsure', tag: 'COMMIT', transactional: true });

    expect(texts(await consumer.take(2)).sort()).toEqual(['kept', 'unsure']);
    await eventually(async () => expect((await rig.admin.transactions.list(topic)).transactions).toEqual([]));
    expect(asked.filter((text) => text === 'unsure').length).toBeGreaterThan(1);
    expect(await consumer.receive()).toEqual([]);
  });

  test.concurrent(
    'a transactional message is hidden until it is committed, and gone if it is rolled back',
    async () => {
      const { producer, consumer } = await open();
      const kept = await producer.send({ body: 'kept', transactional: true });
      const dropped = await producer.send({ body: 'dropped', transactional: true });
      expect(await consumer.receive()).toEqual([]);

      await producer.rollback(dropped.messageId);
      await producer.commit(kept.messageId);
      expect(await consumer.take(1)).toMatchObject([{ text: 'kept', messageId: kept.messageId }]);
      expect(await consumer.receive()).toEqual([]);
    },
  );

  test.concurrent('a delayed message is never early, and can be recalled until it is due', async () => {
    const { producer, consumer } = await open();
    // Whole seconds, for Python.
    const deliverAtMs = Math.ceil(Date.now() / 1000) * 1000 + 2000;
    const recalled = await producer.send({ body: 'recalled', deliverAtMs: deliverAtMs + 3_600_000 });
    const kept = await producer.send({ body: 'kept', deliverAtMs });
    expect(await producer.recall(recalled.recallHandle)).toBe(recalled.messageId);

    const [message] = await consumer.take(1);
    expect(message.text).toBe('kept');
    expect(message.receivedAtMs).toBeGreaterThanOrEqual(deliverAtMs);
    await expect(producer.recall(kept.recallHandle)).rejects.toThrow(/MESSAGE_NOT_FOUND|CONFLICT/);
  });

  test.concurrent('a normal message arrives whole, under the id that the SDK gave it', async () => {
    const { topic, producer, consumer } = await open();
    const labels = { tag: '已付', keys: ['k1', 'k2'], properties: { region: 'eu', 名前: '値 ✓' } };
    const body = randomBytes(3 * 1024 * 1024);
    const { messageId } = await producer.send({ body, ...labels });

    const [{ body: received, text: _text, ...message }] = await consumer.take(1);
    expect(message).toMatchObject({ ...labels, messageId, topic, attempt: 1, orderKey: '' });
    expect(received.equals(body)).toBe(true);
    await Promise.all([producer.close(), consumer.close()]);
  });

  test.concurrent('priorities and lite topics are refused as not implemented, and nothing is stored', async () => {
    const { producer, consumer } = await open();
    // The Python SDK starts without waiting for its settings, and until then refuses these types itself.
    await eventually(() =>
      expect(producer.send({ body: 'urgent', priority: 3 })).rejects.toThrow(/NOT_IMPLEMENTED.*priorities/),
    );
    await expect(producer.send({ body: 'lite', liteTopic: 'chat-1' })).rejects.toThrow(/NOT_IMPLEMENTED.*lite topics/);
    expect(await consumer.receive()).toEqual([]);
  });

  test.concurrent('a missing topic is named, with the command that creates it', async () => {
    const place = { ...(await rig.place()), topic: 'missing' };
    const send = async () => (await rig.sdk.producer(place)).send({ body: 'lost' });
    await expect(send()).rejects.toThrow('holdmq topic create missing');
  });
}
