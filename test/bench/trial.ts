import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { processUsage } from '../support/processes';
import type { DriverEvent, Job, System } from './system';
import type { Workload } from './workloads';

export interface Sample {
  phase: string;
  perSecond: number;
  p50Ms?: number;
  p99Ms?: number;
  serverCpuMicros: number;
  peakRssBytes: number;
}

function slowSyncEnv(delayMs: number): Record<string, string> {
  if (delayMs === 0) return {};
  const cache = join(__dirname, '../../.cache');
  mkdirSync(cache, { recursive: true });
  execFileSync('cc', ['-shared', '-fPIC', '-o', join(cache, 'slow-sync.so'), join(__dirname, 'slow-sync.c'), '-ldl']);
  return { LD_PRELOAD: join(cache, 'slow-sync.so'), SYNC_DELAY_MICROS: String(delayMs * 1000) };
}

/** One run of one workload, on a fresh server and with a fresh client process. */
export async function runTrial(system: System, workload: Workload, times: Pick<Job, 'seconds' | 'warmUpSeconds'>) {
  const server = await system.start(workload, slowSyncEnv(workload.syncDelayMs));
  const total = (field: 'cpuMs' | 'peakRssBytes') =>
    server.pids.reduce((sum, pid) => sum + processUsage(pid)[field], 0);
  try {
    const job: Job = { ...workload, ...times, endpoint: server.endpoint };
    const [program, ...args] = [...server.driver, JSON.stringify(job)];
    const driver = spawn(program, args, { stdio: ['ignore', 'pipe', 'inherit'] });
    const closed = once(driver, 'close');
    const samples: Sample[] = [];
    let cpuAtBeginMs = 0;
    for await (const line of createInterface({ input: driver.stdout })) {
      const event: DriverEvent = JSON.parse(line);
      if (event.event === 'begin') {
        cpuAtBeginMs = total('cpuMs');
        continue;
      }
      const { phase, messages, seconds, p50Ms, p99Ms } = event;
      const serverCpuMicros = ((total('cpuMs') - cpuAtBeginMs) * 1000) / messages;
      const peakRssBytes = total('peakRssBytes');
      samples.push({ phase, perSecond: messages / seconds, p50Ms, p99Ms, serverCpuMicros, peakRssBytes });
    }
    if ((await closed)[0] !== 0) throw new Error('The driver failed.');
    return samples;
  } finally {
    await server.stop();
  }
}
