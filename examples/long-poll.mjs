// Shows a long poll: a consumer waits on an empty topic, and gets each message the moment that it is stored.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { Producer, PullConsumer } from 'holdmq';

// A throwaway queue, on any free ports.
const dataDir = mkdtempSync(join(tmpdir(), 'holdmq-demo-'));
const ports = ['namesrv', 'broker', 'sidecar', 'console'].map((name) => `--${name}-listen-port=0`);
const holdmq = fileURLToPath(new URL('../dist/cli/main.js', import.meta.url));
const args = [holdmq, 'dev', '--json', '--topic', 'demo', '--data-dir', dataDir, ...ports];
const dev = spawn(process.execPath, args, { stdio: ['ignore', 'pipe', 'inherit'] });
process.on('exit', () => dev.kill());
const { namesrv } = JSON.parse(await once(createInterface({ input: dev.stdout }), 'line'));

const producer = new Producer({ namesrv, idleTimeoutMs: 60_000 });
const consumer = new PullConsumer({ namesrv });
await consumer.assign('demo');
await producer.send({ topic: 'demo', body: 'connected' });
await consumer.poll();

for (const quietMs of [2000, 500, 1200]) {
  console.log('The consumer pulls. The topic is empty, so the broker holds the pull.');
  const pulledAtMs = performance.now();
  const pull = consumer.poll();
  await setTimeout(quietMs);

  const sentAtMs = performance.now();
  const send = producer.send({ topic: 'demo', body: `hello after ${quietMs} ms` });
  const [{ body }] = await pull;
  const since = (startMs) => (performance.now() - startMs).toFixed(1);
  console.log(`  Held for ${since(pulledAtMs)} ms. "${body}" was synced and delivered in ${since(sentAtMs)} ms.\n`);
  await send;
}

await Promise.all([producer.close(), consumer.close()]);
dev.kill();
await once(dev, 'exit');
rmSync(dataDir, { recursive: true });
