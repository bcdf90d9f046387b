import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { createInterface } from 'node:readline';
import { processUsage } from '../support/processes';
import { inCache, runTool } from './cache';
import { freeing, settled } from './settle';
import type { DriverEvent, Job, System } from './system';
import type { Workload } from './workloads';

export interface Sample {
  phase: string;
  perSecond: number;
  p50Ms?: number;
  p99Ms?: number;
  serverCpuMicros: number;
  clientCpuMicros: number;
  peakRssBytes: number;
  /** The part of RSS that is not files. RocketMQ maps its log, so its RSS holds page cache that the others' does not. */
  peakAnonymousBytes: number;
}

const MEMORY_SAMPLE_MS = 250;

const anonymousBytes = (pid: number) =>
  Number(/RssAnon:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))![1]) * 1024;

function slowSyncEnv(delayMs: number): Record<string, string> {
  if (delayMs === 0) return {};
  const library = inCache('slow-sync.so');
  mkdirSync(dirname(library), { recursive: true });
  runTool('a C compiler', ['cc', '-shared', '-fPIC', '-o', library, join(__dirname, 'slow-sync.c'), '-ldl']);
  return { LD_PRELOAD: library, SYNC_DELAY_MICROS: String(delayMs * 1000) };
}

/** One run of one workload, on a fresh server and with a fresh client process. */
export async function runTrial(system: System, workload: Workload, times: Pick<Job, 'seconds' | 'warmUpSeconds'>) {
  await settled(times.warmUpSeconds);
  const server = await system.start(workload, slowSyncEnv(workload.syncDelayMs));
  const total = (field: 'cpuMs' | 'peakRssBytes') =>
    server.pids.reduce((sum, pid) => sum + processUsage(pid)[field], 0);
  let peakAnonymousBytes = 0;
  const sampling = setInterval(() => {
    const bytes = server.pids.reduce((sum, pid) => sum + anonymousBytes(pid), 0);
    peakAnonymousBytes = Math.max(peakAnonymousBytes, bytes);
  }, MEMORY_SAMPLE_MS);
  try {
    const job: Job = { ...workload, ...times, endpoint: server.endpoint };
    const [program, ...args] = [...server.driver, JSON.stringify(job)];
    const driver = spawn(program, args, { stdio: ['ignore', 'pipe', 'inherit'] });
    const killDriver = () => driver.kill('SIGKILL');
    process.once('exit', killDriver);
    driver.once('exit', () => process.off('exit', killDriver));
    const closed = once(driver, 'close');
    const samples: Sample[] = [];
    let cpuAtBeginMs = 0;
    for await (const line of createInterface({ input: driver.stdout })) {
      const event: DriverEvent = JSON.parse(line);
      if (event.event === 'begin') {
        cpuAtBeginMs = total('cpuMs');
        continue;
      }
      const { phase, messages, seconds, cpuMs, p50Ms, p99Ms } = event;
      const serverCpuMicros = ((total('cpuMs') - cpuAtBeginMs) * 1000) / messages;
      const cpu = { serverCpuMicros, clientCpuMicros: (cpuMs * 1000) / messages };
      const memory = { peakRssBytes: total('peakRssBytes'), peakAnonymousBytes };
      samples.push({ phase, perSecond: messages / seconds, p50Ms, p99Ms, ...cpu, ...memory });
    }
    if ((await closed)[0] !== 0) throw new Error('The driver failed.');
    return samples;
  } finally {
    clearInterval(sampling);
    await freeing(() => server.stop());
  }
}
