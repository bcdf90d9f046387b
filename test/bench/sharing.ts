// How well a group shares its work, under default settings. docs/performance.md has the figures.
import { setTimeout } from 'node:timers/promises';
import { startCluster } from '../support/cluster';
import { Clients, numbered } from '../support/consumers';
import { seededRandom } from '../support/environment';

const seconds = (ms: number) => `${(ms / 1000).toFixed(2)} s`;
const times = <T>(count: number, make: () => Promise<T>) => Promise.all(Array.from({ length: count }, make));

/** Resolves with the time at which `condition` first held. */
async function until(condition: () => boolean) {
  while (!condition()) await setTimeout(5);
  return performance.now();
}

/** How long these jobs take on so many workers, if each goes to the first that is free. */
function idealMs(jobsMs: number[], workers: number) {
  const freeAtMs = new Array(workers).fill(0);
  for (const ms of jobsMs) freeAtMs[freeAtMs.indexOf(Math.min(...freeAtMs))] += ms;
  return Math.max(...freeAtMs);
}

async function burst(clients: Clients, jobsMs: number[]) {
  const { topic, group } = await clients.topic(4);
  let done = 0;
  const handler = async ({ body }) => void (await setTimeout(Number(body)), done++);
  const members = await times(16, () => clients.consume({ topic, group, concurrency: 1, handler }));
  await clients.sharedBy(group, 4);
  const startedAtMs = performance.now();
  await clients.send(topic, jobsMs.map(String));
  const tookMs = (await until(() => done === jobsMs.length)) - startedAtMs;
  await Promise.all(members.map(({ consumer }) => consumer.close()));
  return `${seconds(tookMs)}, ${(tookMs / idealMs(jobsMs, 16)).toFixed(2)} times the ideal`;
}

async function joinBesideLongJobs(clients: Clients) {
  const { topic, group } = await clients.topic(8);
  const first = await clients.consume({ topic, group, concurrency: 8, handler: () => setTimeout(30_000) });
  await clients.send(topic, numbered(8), (orderKey) => ({ orderKey }));
  await first.sees(8);
  const startedAtMs = performance.now();
  await clients.send(topic, numbered(64, 8), (orderKey) => ({ orderKey }));
  const second = await clients.consume({ topic, group });
  const tookMs = (await until(() => second.seen.length >= 64)) - startedAtMs;
  await clients.drained(group);
  return `new messages after ${seconds(tookMs)}; ${first.seen.length + second.seen.length - 72} repeats`;
}

/** One key's first handler hangs. `every` says how often a message with a key of its own lies among its million. */
async function stuckKey(clients: Clients, every: number) {
  const { topic, group } = await clients.topic(1);
  const count = 1_000_000 / (1 - 1 / every);
  let others = 0;
  for (let at = 1; at <= count + 200; at++) {
    const isOther = at % every === 0 || at > count;
    await clients.producer.ready();
    void clients.producer.send({ topic, body: '', orderKey: isOther ? `key-${others++}` : 'hot' });
  }
  await clients.send(topic, [''], () => ({ orderKey: 'hot' }));
  let handled = 0;
  const startedAtMs = performance.now();
  const consumer = clients.consumer({ group, drainTimeoutMs: 0 }).subscribe(topic);
  await consumer.start(({ orderKey }) => (orderKey === 'hot' ? new Promise(() => {}) : void handled++));
  const tookMs = (await until(() => handled === others)) - startedAtMs;
  await consumer.close();
  const rssMib = Math.round(clients.cluster.brokers[0].usage().rssBytes / 2 ** 20);
  return `${others.toLocaleString('en')} other messages in ${seconds(tookMs)}; broker at ${rssMib} MiB`;
}

async function affinity(clients: Clients) {
  const { topic, group } = await clients.topic(8);
  const members = await times(4, () => clients.consume({ topic, group, handler: () => setTimeout(5) }));
  await clients.sharedBy(group, 4);
  const sends = [];
  for (let tick = 0; tick < 1000; tick++) sends.push(clients.send(topic, numbered(5)), await setTimeout(5));
  await Promise.all(sends);
  await clients.drained(group);
  const perQueue = numbered(8).map((id) =>
    members.map(({ seen }) => seen.filter((each) => `${each.queueId}` === id).length),
  );
  const toOwners = perQueue.reduce((sum, counts) => sum + Math.max(...counts), 0);
  return `${((100 * toOwners) / 5000).toFixed(1)}% of the messages went to one member for each queue`;
}

const random = seededRandom(1);
const SCENARIOS = {
  '16 jobs of 1 s, 16 workers, 4 queues': (clients) => burst(clients, new Array(16).fill(1000)),
  '160 jobs of 1 s': (clients) => burst(clients, new Array(160).fill(1000)),
  '160 jobs of 10 ms to 3 s': (clients) =>
    burst(
      clients,
      Array.from({ length: 160 }, () => Math.round(10 * 300 ** random.fraction())),
    ),
  'A member joins beside 30 s jobs': joinBesideLongJobs,
  'Behind a million messages of a stuck key': (clients) => stuckKey(clients, Infinity),
  'Alternating with a million of a stuck key': (clients) => stuckKey(clients, 2),
  '4 members, 8 queues, about 900 messages a second': affinity,
};

async function main() {
  for (const [name, scenario] of Object.entries(SCENARIOS)) {
    if (!name.includes(process.argv[2] ?? '')) continue;
    const clients = new Clients(await startCluster());
    try {
      console.log(`${name}: ${await scenario(clients)}`);
    } finally {
      await clients.close();
    }
  }
}

void main();
