import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { ANY_FREE_PORTS, whenDevIsReady } from '../../support/dev-process';
import { runHoldmq, spawnHoldmq } from '../../support/processes';

const cwd = mkdtempSync(join(tmpdir(), 'holdmq-'));
afterAll(() => rmSync(cwd, { recursive: true }));

const startDev = (...args) => whenDevIsReady(spawnHoldmq(['dev', '--json', ...ANY_FREE_PORTS, ...args], { cwd }));

test('dev makes topics on first use, stops cleanly, and comes back with every broker that has data', async () => {
  const first = await startDev('--brokers', '2', '--topic', 'orders');
  const lines = Array.from({ length: 500 }, (_, index) => `line ${index}`);
  const sent = await runHoldmq(['send', 'new-topic', '--namesrv', first.namesrv], { input: lines.join('\n') });
  expect(sent).toMatchObject({ code: 0, stdout: 'Sent 500 messages to new-topic.\n' });
  expect(await (await fetch(`http://${first.console}/`)).text()).toContain('HoldMQ');
  expect(await first.stop()).toEqual({ code: 0, stderr: '' });

  const second = await startDev();
  try {
    const env = { HOLDMQ_NAMESRV: second.namesrv };
    expect(second.brokers).toHaveLength(2);
    const read = await runHoldmq(['consume', 'new-topic', '--count', '500'], { env });
    expect(read.stdout.trimEnd().split('\n').sort()).toEqual(lines.sort());
    expect((await runHoldmq(['topic', 'list'], { env })).stdout).toContain('orders');
  } finally {
    await second.stop();
  }
});

test('dev refuses to serve beyond loopback unless told --insecure, which "false" does not say', async () => {
  const env = { HOLDMQ_INSECURE: 'false' };
  const { code, stderr } = await runHoldmq(['dev', '--host', '0.0.0.0', ...ANY_FREE_PORTS], { cwd, env });
  expect(code).toBe(1);
  expect(stderr).toMatch(/other machines[^]*--insecure/);
});
