// Compares HoldMQ with other queues on this machine. docs/performance.md has the method.
import { cpus } from 'node:os';
import { program } from 'commander';
import { report } from './report';
import type { System } from './system';
import { holdmq } from './systems/holdmq';
import { redis } from './systems/redis';
import { runTrial, type Sample } from './trial';
import { WORKLOADS } from './workloads';

const SYSTEMS: Record<string, System> = {
  holdmq: holdmq('sync'),
  'holdmq-async': holdmq('async'),
  'redis-always': redis('always'),
  'redis-everysec': redis('everysec'),
};

const namesIn = (known: object) => (text: string) => {
  const names = text === 'all' ? Object.keys(known) : text.split(',');
  const unknown = names.find((name) => !Object.hasOwn(known, name));
  return unknown === undefined ? names : program.error(`No ${unknown} among: ${Object.keys(known).join(', ')}`);
};
const choices = (known: object) => `"all", or some of: ${Object.keys(known).join(', ')}`;

const flags = program
  .name('npm run bench --')
  .option('--systems <names>', choices(SYSTEMS), namesIn(SYSTEMS), ['holdmq', 'redis-always'])
  .option('--workloads <names>', choices(WORKLOADS), namesIn(WORKLOADS), ['flow', 'backlog', 'latency'])
  .option('--runs <count>', 'runs of each', Number, 3)
  .option('--seconds <count>', 'the measured time of a run', Number, 10)
  .option('--warm-up-seconds <count>', 'load before that', Number, 3)
  .option('--quick', 'HoldMQ alone, in under a minute')
  .parse()
  .opts();
const quick = { systems: ['holdmq'], runs: 1, seconds: 4, warmUpSeconds: 2 };
const { systems, workloads, runs, seconds, warmUpSeconds } = flags.quick ? { ...flags, ...quick } : flags;

async function main() {
  console.log(`${cpus().length} × ${cpus()[0].model}, Node ${process.version}; medians of ${runs} × ${seconds} s`);
  for (const name of workloads) {
    const able = systems.filter((system: string) => SYSTEMS[system].supports(WORKLOADS[name]));
    if (able.length < systems.length) console.log(`${name} can be run only on: ${able.join(', ') || 'none of these'}`);
    const samples = new Map<string, Sample[]>(able.map((system: string) => [system, []]));
    // Runs are interleaved, so that a slow spell of the machine falls on all systems alike.
    for (let run = 1; run <= runs; run++) {
      for (const [system, taken] of samples) {
        console.error(`${name}, run ${run} of ${runs}: ${system}`);
        taken.push(...(await runTrial(SYSTEMS[system], WORKLOADS[name], { seconds, warmUpSeconds })));
      }
    }
    for (const table of report(name, samples)) console.log(table);
  }
}

void main();
