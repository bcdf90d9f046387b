import { setTimeout } from 'node:timers/promises';
import { eventually } from '../support/eventually';
import type { ServiceProcess } from '../support/processes';
import { startSdkCluster, texts, type SdkCluster } from './sdk-cluster';
import { LANGUAGES, type Incoming, type SdkDriver } from './sdk-driver';

const PATIENT = { maxAttempts: 100, retryDelaysMs: [50] };
const KEYS = 4;
const SDK_DEFAULT_TIMEOUT_SECONDS = 3;

/** One SDK's producer, PushConsumer and SimpleConsumer on one topic, with an application that tries again on errors. */
async function startTraffic(rig: SdkCluster, sdk: SdkDriver, timeoutSeconds: number) {
  const place = { ...(await rig.place(PATIENT)), timeoutSeconds };
  const groups = [place.group, (await rig.place(PATIENT)).group];
  const [producer, push, simple] = await Promise.all([
    sdk.producer(place),
    sdk.pushConsumer(place),
    sdk.simpleConsumer({ ...place, group: groups[1] }),
  ]);
  const traffic = { sent: [] as string[], failedSends: 0, pushed: push.seen, polled: [] as Incoming[], groups };
  let [sending, polling] = [true, true];

  async function send() {
    while (sending) {
      const index = traffic.sent.length;
      await producer.send({ body: `${index}`, orderKey: index % 2 ? `key-${index % (2 * KEYS)}` : undefined }).then(
        () => traffic.sent.push(`${index}`),
        () => traffic.failedSends++,
      );
      await setTimeout(30);
    }
  }
  async function poll() {
    const receiveAndAck = async () => {
      const messages = await simple.receive(32, timeoutSeconds + 2);
      traffic.polled.push(...messages);
      await Promise.all(messages.map(simple.ack));
    };
    while (polling) await receiveAndAck().catch(() => setTimeout(100));
  }
  const [sender, poller] = [send(), poll()];

  return Object.assign(traffic, {
    /** Waits until a message sent from now on has reached both consumers. */
    async flows() {
      const next = `${traffic.sent.length + 1}`;
      for (const seen of [traffic.pushed, traffic.polled]) await eventually(() => expect(texts(seen)).toContain(next));
    },
    async finish() {
      sending = false;
      await sender;
      await Promise.all(groups.map(rig.drained)).finally(() => (polling = false));
      await poller;
    },
  });
}

let rig: SdkCluster;
let sdks: SdkDriver[];
beforeAll(async () => {
  // A stopping sidecar serves its producers for this long, and these never pause.
  rig = await startSdkCluster({ sidecarArgs: ['--drain-timeout', '2s'] });
  sdks = LANGUAGES.map((language) => rig.driver(language));
});
afterAll(() => rig.destroy());

const restart = (service: ServiceProcess, end: 'stop' | 'kill') => async () => {
  await service[end]();
  await (await service.start()).ready();
};

async function underTraffic(timeoutSeconds: number, events: (() => Promise<void>)[]) {
  const traffics = await Promise.all(sdks.map((sdk) => startTraffic(rig, sdk, timeoutSeconds)));
  const flows = () => Promise.all(traffics.map((traffic) => traffic.flows()));
  try {
    await flows();
    for (const event of events) await event().then(flows);
  } finally {
    await Promise.all(traffics.map((traffic) => traffic.finish()));
  }
  return traffics.map((traffic, index) => ({ language: sdks[index].language, ...traffic }));
}

/** Nothing is missing, and each key's messages first appeared in the order sent. */
function expectComplete(language: string, sent: string[], seen: Incoming[]) {
  const firsts = [...new Map(seen.map((message) => [message.text, message])).values()];
  const missing = sent.filter((body) => !texts(firsts).includes(body));
  const keyed = firsts.filter(({ orderKey }) => orderKey);
  const overtaken = keyed.filter((message, at) =>
    keyed.slice(0, at).some((earlier) => earlier.orderKey === message.orderKey && +earlier.text > +message.text),
  );
  expect({ language, missing, overtaken: texts(overtaken) }).toEqual({ language, missing: [], overtaken: [] });
}

test('a graceful restart of each broker costs no SDK a failed send, a message or a duplicate', async () => {
  const events = rig.cluster.brokers.map((broker) => restart(broker, 'stop'));
  for (const { language, sent, failedSends, pushed, polled } of await underTraffic(30, events)) {
    for (const seen of [pushed, polled]) {
      expectComplete(language, sent, seen);
      expect({ language, failedSends, handled: seen.length }).toEqual({
        language,
        failedSends: 0,
        handled: sent.length,
      });
    }
  }
});

test('no SDK loses a message or its order when a broker is killed, and the sidecar is stopped and killed', async () => {
  const [[broker], [sidecar]] = [rig.cluster.brokers, rig.cluster.sidecars];
  const events = [restart(broker, 'kill'), restart(sidecar, 'stop'), restart(sidecar, 'kill')];
  for (const { language, sent, pushed, polled } of await underTraffic(SDK_DEFAULT_TIMEOUT_SECONDS, events)) {
    for (const seen of [pushed, polled]) expectComplete(language, sent, seen);
  }
}, 240_000);

test("an SDK's own resends to a stalled broker are stored once", async () => {
  const place = { ...(await rig.place()), timeoutSeconds: SDK_DEFAULT_TIMEOUT_SECONDS };
  const producers = await Promise.all(sdks.map((sdk) => sdk.producer(place)));
  const sendAll = (body: string) => producers.map((producer) => producer.send({ body, orderKey: 'key' }));
  await Promise.all(sendAll('warm'));
  rig.cluster.brokers.forEach((broker) => broker.freeze());
  const sending = Promise.allSettled(sendAll('stalled'));
  await setTimeout(SDK_DEFAULT_TIMEOUT_SECONDS * 1000 + 500);
  rig.cluster.brokers.forEach((broker) => broker.thaw());
  await sending;

  // Behind all that the sidecar still has for this key.
  await producers[0].send({ body: 'last', orderKey: 'key' });
  const { offset } = await rig.producer.send({ topic: place.topic, body: 'count', orderKey: 'key' });
  expect(offset).toBe(2 * producers.length + 1);
});
