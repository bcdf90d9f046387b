// What receipts cost: the time to give out and settle many, the memory while they are out, and a broker's restart.
import { strict as assert } from 'node:assert';
import { setTimeout } from 'node:timers/promises';
import { program } from 'commander';
import { startCluster } from '../support/cluster';
import { Clients } from '../support/consumers';
import { handles, StockClient } from '../support/stock-client';

const { receipts, bodyBytes, callers, restSeconds } = program
  .name('npm run bench:receipts --')
  .option('--receipts <count>', 'messages to have out at once', Number, 100_000)
  .option('--body-bytes <count>', 'the size of each', Number, 10 * 1024)
  .option('--callers <count>', 'calls to make at a time', Number, 4)
  .option('--rest-seconds <count>', 'how long the garbage collector gets before memory is read', Number, 30)
  .parse()
  .opts();

const BATCH = 250;
const HOUR_MS = 3_600_000;
const megabytes = (bytes: number) => `${(bytes / 1e6).toFixed(0)} MB`;

async function timed(label: string, work: () => Promise<unknown>) {
  const startedAtMs = performance.now();
  await work();
  console.log(`${label}: ${((performance.now() - startedAtMs) / 1000).toFixed(1)} s`);
}

/** Has the callers work through all the messages, a batch at a time. */
async function inBatches(work: (from: number, count: number) => Promise<unknown>) {
  let next = 0;
  const caller = async () => {
    while (next < receipts) {
      const from = next;
      next += BATCH;
      await work(from, Math.min(BATCH, receipts - from));
    }
  };
  await Promise.all(Array.from({ length: callers }, caller));
}

async function main() {
  const cluster = await startCluster({ sidecars: 1 });
  const clients = new Clients(cluster);
  const [broker] = cluster.brokers;
  const [sidecar] = cluster.sidecars;
  const app = new StockClient(sidecar.address);
  const memory = async (label: string) => {
    await setTimeout(restSeconds * 1000);
    const figures = Object.entries({ broker, sidecar }).map(([name, service]) => {
      const { rssBytes, peakRssBytes } = service.usage();
      return `${name} ${megabytes(rssBytes)} (peak ${megabytes(peakRssBytes)})`;
    });
    console.log(`RSS ${label}: ${figures.join(', ')}`);
  };
  try {
    const interest = await clients.topic(8);
    const body = 'x'.repeat(bodyBytes);
    await timed('sent', () => inBatches((_from, count) => clients.send(interest.topic, new Array(count).fill(body))));
    await memory('with none out');

    const out: string[] = [];
    await timed(`received ${receipts}`, () =>
      inBatches(async (_from, count) => {
        const deliveries = await app.receive(interest, count, { timeoutMs: HOUR_MS });
        out.push(...handles(deliveries));
      }),
    );
    assert.equal(new Set(out).size, receipts, 'A message came twice.');
    await memory('with all out');

    await broker.kill();
    await timed('broker ready after kill -9', async () => (await broker.start()).ready());
    await clients.send(interest.topic, ['new']);
    const { deliveries } = await app.call('Receive', { interest, maxMessages: BATCH, waitMs: 60_000 });
    const bodies = deliveries.map(({ message }) => `${message.body}`.slice(0, 3));
    assert.deepEqual(bodies, ['new'], 'The restart ended a receipt.');
    await app.call('Ack', { receiptHandles: handles(deliveries) });
    await memory('after the restart');

    // An extension is refused unless the receipt still holds its message.
    const extend = (receiptHandle: string) => app.call('Extend', { receiptHandle, timeoutMs: HOUR_MS });
    await timed('extended, one call each', () =>
      inBatches((from, count) => Promise.all(out.slice(from, from + count).map(extend))),
    );
    await timed('acknowledged', () =>
      inBatches((from, count) => app.call('Ack', { receiptHandles: out.slice(from, from + count) })),
    );
    assert.equal((await clients.admin.groups.progress(interest.group)).lag, 0);
  } finally {
    app.close();
    await clients.close();
  }
}

void main();
