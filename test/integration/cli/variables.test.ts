import { startCluster, type TestCluster } from '../../support/cluster';

let cluster: TestCluster;
let topic: string;
beforeAll(async () => {
  cluster = await startCluster();
  topic = await cluster.createTopic();
  await cluster.run(['group', 'subscribe', 'billing', topic]);
  await cluster.run(['send', topic, 'waiting']);
});
afterAll(() => cluster.destroy());

test.each([
  ['HOLDMQ_GROUP', 'billing', 'consume TOPIC --idle-exit 100ms', '--group'],
  ['HOLDMQ_FORCE', 'true', 'topic delete TOPIC', '--force'],
  ['HOLDMQ_TO', 'latest', 'group reset billing --force', '--to'],
  ['HOLDMQ_DRY_RUN', 'true', 'group reset billing --force --to latest', '--dry-run'],
  ['HOLDMQ_DELAY', '1h', 'send TOPIC later', '--delay'],
  ['HOLDMQ_ABANDON', 'true', 'broker retire broker-0 --force', '--abandon'],
])('with %s set, a command that has its flag refuses to run', async (variable, value, command, flag) => {
  const { code, stderr } = await cluster.run(command.replace('TOPIC', topic).split(' '), {
    env: { [variable]: value },
  });
  expect([code, stderr]).toEqual([1, expect.stringMatching(`${variable} is set.*Give ${flag} on the command line`)]);
  expect(JSON.parse((await cluster.run(['group', 'progress', 'billing', '--json'])).stdout).lag).toBe(1);
});

test('such a variable does not matter if it is empty, its flag is given, or the command has no such flag', async () => {
  const env = { HOLDMQ_COUNT: '9', HOLDMQ_GROUP: '', HOLDMQ_FORCE: 'true' };
  expect(await cluster.run(['consume', topic, '--count', '1'], { env })).toMatchObject({
    code: 0,
    stdout: 'waiting\n',
  });
});

test('a connection flag wins over its variable, and a bad variable is named', async () => {
  const env = { HOLDMQ_TIMEOUT: '30' };
  expect((await cluster.run(['topic', 'list'], { env })).stderr).toMatch(/HOLDMQ_TIMEOUT.*Give a unit/);
  expect((await cluster.run(['topic', 'list', '--timeout', '60s'], { env })).code).toBe(0);
});

test("the help names the variables of a service's settings, and of nothing that chooses a target", async () => {
  expect((await cluster.run(['sidecar', '--help'])).stdout).toContain('HOLDMQ_DRAIN_TIMEOUT');
  const { stdout } = await cluster.run(['consume', '--help']);
  expect([stdout.includes('HOLDMQ_NAMESRV'), stdout.includes('HOLDMQ_GROUP')]).toEqual([true, false]);
});
