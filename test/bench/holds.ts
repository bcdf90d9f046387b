// What held pulls cost a broker: memory, CPU while idle, and what is left when their clients have gone.
import { setTimeout } from 'node:timers/promises';
import { program } from 'commander';
import { WireClient } from '../support/broker/broker-client';
import { startCluster } from '../support/cluster';
import { eventually } from '../support/eventually';

const { holds, clients, queues, idleSeconds } = program
  .name('npm run bench:holds --')
  .option('--holds <count>', 'pulls to hold', Number, 50_000)
  .option('--clients <count>', 'connections to spread them over', Number, 50)
  .option('--queues <count>', 'queues to spread them over', Number, 1000)
  .option('--idle-seconds <count>', 'how long to watch the CPU', Number, 20)
  .parse()
  .opts();

const HOLD_MS = 300_000;
/** The garbage collector and the compiler go on working for a while after a burst. */
const SETTLE_MS = 30_000;
const megabytes = (bytes: number) => `${(bytes / 1e6).toFixed(1)} MB`;

async function main() {
  const cluster = await startCluster();
  try {
    const [broker] = cluster.brokers;
    const topic = await cluster.createTopic({ queues });
    const connect = () => new WireClient(cluster.channel(broker.address));
    const operator = connect();
    const held = (count: number) =>
      eventually(async () => {
        if ((await operator.heldPulls()) !== count) throw new Error(`The broker does not hold ${count} pulls.`);
      });
    const idle = async (label: string) => {
      await setTimeout(SETTLE_MS);
      const before = broker.usage();
      await setTimeout(idleSeconds * 1000);
      const { rssBytes, peakRssBytes, cpuMs } = broker.usage();
      const cpu = `${cpuMs - before.cpuMs} ms of CPU in ${idleSeconds} s`;
      console.log(`${label}: RSS ${megabytes(rssBytes)} (peak ${megabytes(peakRssBytes)}), ${cpu}`);
      return { rssBytes, peakRssBytes };
    };

    await held(0);
    const empty = await idle('no pulls');
    const consumers = Array.from({ length: clients }, () => connect().consume());
    for (const [client, { stream }] of consumers.entries()) {
      const pulls = [];
      for (let id = client; id < holds; id += clients) {
        pulls.push({ requestId: id, topic, queueId: id % queues, holdMs: HOLD_MS });
      }
      stream.send({ pulls });
    }
    await held(holds);
    const { peakRssBytes } = await idle(`${holds} held pulls`);
    const costBytes = peakRssBytes - empty.rssBytes;
    console.log(`cost at the peak: ${megabytes(costBytes)}, ${Math.round(costBytes / holds)} bytes a pull`);

    const leftAtMs = performance.now();
    for (const { stream } of consumers) stream.cancel();
    await held(0);
    console.log(`all gone ${Math.round(performance.now() - leftAtMs)} ms after their clients`);
  } finally {
    await cluster.destroy();
  }
}

void main();
