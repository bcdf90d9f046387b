import { setTimeout } from 'node:timers/promises';
import { deferred } from '../../../services/runtime/deferred';
import { eventually } from '../../support/eventually';
import type { Rig } from '../features';
import { numbers, texts } from '../sdk-cluster';

export function describePushConsumer(rig: Rig) {
  test.concurrent(
    "PushConsumer: a running listener keeps its message, and a closed consumer's work is done",
    async () => {
      const place = await rig.place();
      const release = deferred<'SUCCESS'>();
      const consumer = await rig.sdk.pushConsumer(place, () => release.promise);
      await rig.producer.send({ topic: place.topic, body: 'slow' });
      await eventually(() => expect(consumer.seen).toHaveLength(1));

      const rival = await rig.sdk.simpleConsumer({ ...place, waitSeconds: 2 });
      expect(await rival.receive()).toEqual([]);
      release.resolve('SUCCESS');
      await consumer.close();
      await rig.drained(place.group);
      expect(consumer.seen).toMatchObject([{ text: 'slow', attempt: 1 }]);
    },
  );

  test.concurrent("PushConsumer: failures return after the group's delay, then become dead letters", async () => {
    const place = await rig.place({ maxAttempts: 3, retryDelaysMs: [1500, 50] });
    const { seen } = await rig.sdk.pushConsumer(place, ({ text, attempt }) =>
      text === 'mended' && attempt === 2 ? 'SUCCESS' : 'FAILURE',
    );
    await Promise.all(['mended', 'broken'].map((body) => rig.producer.send({ topic: place.topic, body })));
    await eventually(async () => {
      const { messages } = await rig.admin.deadLetters.list(place.group);
      expect(messages.map(({ body }) => body.toString())).toEqual(['broken']);
      expect(seen.length).toBeGreaterThanOrEqual(5);
    });
    await rig.drained(place.group);

    const attemptsOf = (body: string) => seen.filter(({ text }) => text === body);
    expect(attemptsOf('mended').map(({ attempt }) => attempt)).toEqual([1, 2]);
    expect(attemptsOf('broken').map(({ attempt }) => attempt)).toEqual([1, 2, 3]);
    const [first, second] = attemptsOf('broken');
    expect(second.receivedAtMs - first.receivedAtMs).toBeGreaterThanOrEqual(1500);
  });

  test.concurrent('PushConsumer: message groups keep their order through failures, with no group setting', async () => {
    const place = await rig.place();
    const running = new Set<string>();
    const overlaps: string[] = [];
    const [producer, { seen }] = await Promise.all([
      rig.sdk.producer(place),
      rig.sdk.pushConsumer(place, async ({ text, orderKey, attempt }) => {
        if (running.has(orderKey)) overlaps.push(text);
        running.add(orderKey);
        await setTimeout(2);
        running.delete(orderKey);
        return (text === '2' && attempt === 1) || text === '5' ? 'FAILURE' : 'SUCCESS';
      }),
    ]);
    const keys = ['a', 'b', 'c'];
    const sendAll = async (orderKey: string) => {
      for (const index of numbers(8)) await producer.send({ body: `${index}`, orderKey });
    };
    await Promise.all(keys.map(sendAll));
    await eventually(() => expect(seen.length).toBeGreaterThanOrEqual(33));
    await rig.drained(place.group);

    for (const key of keys) expect(texts(seen.filter(({ orderKey }) => orderKey === key)).join('')).toBe('01223455567');
    expect(overlaps).toEqual([]);
    expect((await rig.admin.groups.progress(place.group)).deadLetters).toBe(keys.length);
  });

  test.concurrent.each([
    ['tag', { tags: 'paid' }, ['paid 5']],
    ['SQL', { sql: 'total BETWEEN 10 AND 60' }, ['refunded 50']],
  ])('PushConsumer: a %s filter selects exactly', async (_kind, filter, wanted) => {
    const place = await rig.place();
    for (const body of ['new 99', 'paid 5', 'refunded 50']) {
      const [tag, total] = body.split(' ');
      await rig.producer.send({ topic: place.topic, body, tag, properties: { total } });
    }
    const { seen } = await rig.sdk.pushConsumer({ ...place, ...filter });
    await rig.drained(place.group);
    expect(texts(seen)).toEqual(wanted);
  });
}
