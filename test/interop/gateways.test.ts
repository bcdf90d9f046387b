import { eventually } from '../support/eventually';
import { startAckDiverter } from './ack-diverter';
import { numbers, startSdkCluster, texts, type SdkCluster } from './sdk-cluster';
import { LANGUAGES } from './sdk-driver';

let rig: SdkCluster;
beforeAll(async () => (rig = await startSdkCluster({ sidecars: 2 })));
afterAll(() => rig.destroy());

/** Java and Python on the first gateway and Go on the second, under load, until Go has left. */
async function shareGroup(endpoints: string[]) {
  const place = await rig.place();
  const languages = ['java', 'python', 'go'] as const;
  const consumers = await Promise.all(
    languages.map((language, index) => rig.driver(language).pushConsumer({ ...place, endpoint: endpoints[index] })),
  );
  const sent: string[] = [];
  const sendSome = () => {
    const bodies = numbers(20).map((index) => `${sent.length + index}`);
    sent.push(...bodies);
    return Promise.all(bodies.map((body) => rig.producer.send({ topic: place.topic, body })));
  };

  await eventually(async () => {
    await sendSome();
    for (const { seen } of consumers) expect(seen.length).toBeGreaterThan(100);
  });
  let left = false;
  const leaving = consumers[2].close().finally(() => (left = true));
  await eventually(async () => {
    await sendSome();
    expect(left).toBe(true);
  });
  await Promise.all([leaving, sendSome()]);
  await rig.drained(place.group);
  await Promise.all(consumers.slice(0, 2).map((consumer) => consumer.close()));
  return { sent: sent.sort(), handled: consumers.flatMap(({ seen }) => texts(seen)).sort() };
}

test.concurrent(
  'three SDKs on two gateways handle each message of their group once, also while one leaves',
  async () => {
    const [first, second] = rig.cluster.sidecars.map(({ address }) => address);
    const { sent, handled } = await shareGroup([first, first, second]);
    expect(handled).toEqual(sent);
  },
);

test.concurrent('each message is handled once even if every ack reaches the other gateway', async () => {
  const [first, second] = rig.cluster.sidecars.map(({ address }) => address);
  const diverters = await Promise.all([
    startAckDiverter({ calls: first, settlements: second, tls: true }),
    startAckDiverter({ calls: first, settlements: second, tls: false }),
    startAckDiverter({ calls: second, settlements: first, tls: true }),
  ]);
  try {
    const { sent, handled } = await shareGroup(diverters.map(({ endpoint }) => endpoint));
    expect(handled).toEqual(sent);
    expect(diverters.reduce((sum, { diverted }) => sum + diverted(), 0)).toBeGreaterThanOrEqual(sent.length);
  } finally {
    for (const diverter of diverters) diverter.stop();
  }
});

test.concurrent.each(LANGUAGES)("%s: a killed PushConsumer's messages go to the other members", async (language) => {
  const place = await rig.place();
  const doomed = rig.driver(language);
  const { seen } = await doomed.pushConsumer(place, () => new Promise(() => undefined));
  await rig.producer.send({ topic: place.topic, body: 'held' });
  await eventually(() => expect(seen).toHaveLength(1));

  const heir = await rig.driver('node').simpleConsumer(place);
  await doomed.kill();
  expect(texts(await heir.take(1))).toEqual(['held']);
});
