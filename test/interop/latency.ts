// How soon an SDK's consumer has a message on a quiet topic with two brokers. Run by `npm run bench:sdk-latency`.
import { setTimeout } from 'node:timers/promises';
import { deferred } from '../../services/runtime/deferred';
import { numbers, startSdkCluster, type SdkCluster } from './sdk-cluster';
import { LANGUAGES, type SdkDriver } from './sdk-driver';

const WARM_UP = 50;
const SAMPLES = 200;
const QUIET_MS = 20;

type Place = Awaited<ReturnType<SdkCluster['place']>>;
/** Starts a consumer that calls `arrived` for each message. */
type Consume = (sdk: SdkDriver, place: Place, arrived: () => void) => Promise<unknown>;

const CONSUMERS: Record<string, Consume> = {
  PushConsumer: (sdk, place, arrived) => sdk.pushConsumer(place, () => (arrived(), 'SUCCESS')),
  async SimpleConsumer(sdk, place, arrived) {
    const consumer = await sdk.simpleConsumer({ ...place, waitSeconds: 20 });
    void (async () => {
      for (let count = 0; count < WARM_UP + SAMPLES; count++) {
        const [message] = await consumer.take(1);
        await Promise.all([consumer.ack(message), arrived()]);
      }
    })().catch((error) => console.error(error));
  },
};

/** From before the send, so the broker's sync is included, to the driver's report of the message. */
async function measure(rig: SdkCluster, sdk: SdkDriver, consume: Consume) {
  const place = await rig.place();
  let arrival = deferred<number>();
  await consume(sdk, place, () => arrival.resolve(performance.now()));
  const samples: { queue: string; ms: number }[] = [];
  for (const index of numbers(WARM_UP + SAMPLES)) {
    arrival = deferred<number>();
    const sentAtMs = performance.now();
    const { broker, queueId } = await rig.producer.send({ topic: place.topic, body: 'ping', orderKey: `${index}` });
    samples.push({ queue: `${broker}/${queueId}`, ms: (await arrival.promise) - sentAtMs });
    await setTimeout(QUIET_MS);
  }
  await rig.drained(place.group);
  return samples.slice(WARM_UP).sort((a, b) => a.ms - b.ms);
}

const percentile = (sorted: { ms: number }[], share: number) =>
  Number(sorted[Math.ceil(share * sorted.length) - 1].ms.toFixed(1));

async function main() {
  const rig = await startSdkCluster();
  const rows: Record<string, object> = {};
  try {
    for (const language of LANGUAGES) {
      const sdk = rig.driver(language);
      for (const [kind, consume] of Object.entries(CONSUMERS)) {
        console.error(`Measuring ${language} ${kind}`);
        const samples = await measure(rig, sdk, consume);
        const queues = [...new Set(samples.map(({ queue }) => queue))];
        const medians = queues.map((name) =>
          percentile(
            samples.filter(({ queue }) => queue === name),
            0.5,
          ),
        );
        rows[`${language} ${kind}`] = {
          'p50 ms': percentile(samples, 0.5),
          'p99 ms': percentile(samples, 0.99),
          'max ms': percentile(samples, 1),
          queues: queues.length,
          'p50 of the slowest queue': Math.max(...medians),
        };
      }
      await sdk.kill();
    }
  } finally {
    await rig.destroy();
  }
  console.table(rows);
}

// Unlike a signal, an exit ends the servers.
process.once('SIGINT', () => process.exit(130));
void main();
