import { spawnSync } from 'node:child_process';
import { join } from 'node:path';

const MAIN = join(__dirname, '../../support/simulation/main.ts');

/** Jest would hide which seed a stray rejection came from, so the seeds run in a process of their own. */
function simulate(variables = {}) {
  const options = { env: { ...process.env, ...variables }, encoding: 'utf8', maxBuffer: 2 ** 28 } as const;
  const { status, stdout, stderr } = spawnSync(process.execPath, ['--import', 'tsx', MAIN], options);
  return { status, output: stdout + stderr };
}

test('the simulated cluster keeps its promises, seed after seed', () => {
  const { status, output } = simulate();
  if (process.env.SEED) process.stdout.write(output);
  expect(output).toMatch(/^[1-9]\d* seeds passed and 0 failed/m);
  expect(status).toBe(0);
});

test('SEED replays one seed with its history and logs, the same in every process', () => {
  const { output } = simulate({ SEED: '1' });
  expect(output).toMatch(/producer-0 +confirmed +id=/);
  expect(output).toMatch(/broker-0 +\[info\] Registered with namesrv/);
  expect(simulate({ SEED: '1' }).output).toBe(output);
});
