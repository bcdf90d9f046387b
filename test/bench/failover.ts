// How long failures and deploys hold messages up, and what a backlog costs in memory. Linux only.
// It plays the scenarios of test/faults/failover, under 200 messages a second, half of them with an order key.
import { program } from 'commander';
import { found, type Findings } from '../support/load/check-history';
import { outrunHandlers } from '../support/load/scenarios/backlog';
import { growAndRetire, loseBroker, restartBrokers } from '../support/load/scenarios/brokers';
import {
  freezeConsumer,
  killConsumer,
  loseConsumerAndRegistry,
  scaleAndRestart,
  VICTIMS,
} from '../support/load/scenarios/consumers';
import { loseRegistry, REGISTRY_OUTAGES } from '../support/load/scenarios/registry';
import { play, type Stage } from '../support/load/stage';

const [only = ''] = program
  .name('npm run bench:failover --')
  .argument('[text]', 'only the scenarios with this in their title')
  .parse().args;

const SCENARIOS: Record<string, (stage: Stage) => Promise<Findings & { figures: object }>> = {
  'consumers go 1, 4, 2 and are restarted': scaleAndRestart,
  ...Object.fromEntries(VICTIMS.map((which) => [`killed: ${which}`, killConsumer(which)])),
  ...Object.fromEntries(VICTIMS.map((which) => [`frozen: ${which}`, freezeConsumer(which)])),
  'a consumer dies with namesrv and Redis': loseConsumerAndRegistry,
  'a broker is killed': loseBroker('killed'),
  'a broker is frozen': loseBroker('frozen'),
  "a broker's sync stalls": loseBroker('stalled'),
  'each broker is restarted': restartBrokers,
  'a broker is added and another retired': growAndRetire,
  ...Object.fromEntries(REGISTRY_OUTAGES.map((outage) => [outage, loseRegistry(outage)])),
};
const BACKLOG = 'handlers fall 1 GiB behind';

const line = (values: object) =>
  `  ${Object.entries(values)
    .map(([name, value]) => `${name} ${value}`)
    .join(', ')}`;

async function main() {
  const titles = [...Object.keys(SCENARIOS), BACKLOG];
  const chosen = titles.filter((title) => title.includes(only));
  if (chosen.length === 0) program.error(`No title has that text. They are:\n${titles.join('\n')}`);
  for (const title of chosen) {
    console.log(title);
    if (title === BACKLOG) {
      const { memory } = await play(outrunHandlers);
      console.log('  resident MiB at the start and after each 128 MiB');
      for (const [name, mib] of Object.entries(memory)) {
        console.log(`  ${name.padEnd(8)} ${mib.slice(0, -1).join(' ')}, peak ${mib.at(-1)}`);
      }
      continue;
    }
    const { confirmed, broken, marks, figures } = await play(SCENARIOS[title]);
    const counts = {
      lost: broken.lost.length,
      failedSends: marks.failedSends.length,
      duplicates: marks.duplicates.length,
    };
    console.log(`${line({ confirmed, ...counts })}\n${line(figures)}`);
    if (Object.keys(found(broken)).length > 0) throw new Error(`Broken promises: ${JSON.stringify(found(broken))}`);
  }
}

void main();
