// One release on a real cluster, taken through its life. Each test goes on from the one before.
import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { eventually } from '../support/eventually';
import { IMAGES } from '../support/images';
import { Shop } from './shop';
import { CHART, helm, Namespace, ROOT } from './tools';

jest.setTimeout(360_000);

const suffix = randomBytes(3).toString('hex');
const home = new Namespace(`holdmq-test-${suffix}`);
const shop = new Shop(new Namespace(`shop-test-${suffix}`));
const [, repository, tag] = /^(.*):([^:/]+)$/.exec(IMAGES.holdmq);
const values = {
  image: { repository, tag },
  redis: { image: IMAGES.redis },
  // Set MIN_READY_SECONDS to 30 on a cluster whose DNS caches.
  broker: { replicas: 2, minReadySeconds: Number(process.env.MIN_READY_SECONDS ?? 2) },
  users: { shop: { namespaces: [shop.namespace.name] } },
};

const release = (...args: string[]) => helm([...args, '--namespace', home.name]);
const exampleValues = join(ROOT, 'examples/kubernetes/values.yaml');
const upgrade = (...more: string[]) =>
  helm(
    ['upgrade', '--install', 'holdmq', CHART, '-n', home.name, '--wait', '-f', exampleValues, '-f', '-', ...more],
    JSON.stringify(values),
  );
const holdmq = (...args: string[]) => home.kubectl(['exec', 'deploy/holdmq-namesrv', '--', 'holdmq', ...args]);
const secret = async (name: string) =>
  Object.fromEntries(
    Object.entries<string>((await home.get('secret', name)).data).map(([key, data]) => [key, atob(data)]),
  );
const secrets = () => Promise.all(['holdmq-passwords', 'holdmq-tls', 'holdmq-redis'].map(secret));
const podsOf = async (component: string) =>
  (await home.get('pods', '-l', `app.kubernetes.io/component=${component}`)).items.filter(
    ({ metadata }) => !metadata.deletionTimestamp,
  );
const readyAtMs = ({ status }) =>
  Date.parse(status.conditions.find(({ type, status }) => type === 'Ready' && status === 'True').lastTransitionTime);

let firstSecrets: Record<string, string>[];

beforeAll(() => Promise.all([home.create(), shop.namespace.create()]));
afterAll(async () => {
  shop.stopFollowing();
  console.log(`The application's sidecars logged:\n${shop.sidecarLog.join('\n')}`);
  await Promise.all([home.delete(), shop.namespace.delete()]);
});

test('helm install --wait and helm test pass, with default security, at the restricted level', async () => {
  await upgrade();
  expect((await release('test', 'holdmq', '--logs')).match(/made the round trip/g)).toHaveLength(2);
  firstSecrets = await secrets();
  expect((await home.get('roles,jobs')).items).toEqual([]);
});

describe('with the example application under load', () => {
  test('it sends and receives from another namespace', async () => {
    await shop.deploy(home);
    await shop.flows(2);
  });

  test('a deleted broker is in use at its new address within 5 s of being ready', async () => {
    const before = await home.get('pod', 'holdmq-broker-0');
    await home.kubectl(['delete', 'pod', 'holdmq-broker-0']);
    const after = await eventually(async () => {
      const pod = await home.get('pod', 'holdmq-broker-0');
      return {
        readyAtMs: readyAtMs(pod),
        startedAtMs: Date.parse(pod.status.containerStatuses[0].state.running.startedAt),
        ip: pod.status.podIP,
      };
    });
    expect(after.ip).not.toBe(before.status.podIP);
    await shop.flows(2);
    const first = shop.printed.billed.find(
      ({ broker, storedAtMs }) => broker === 'holdmq-broker-0' && storedAtMs > after.startedAtMs,
    );
    console.log(`The new pod stored its first message ${first.storedAtMs - after.readyAtMs} ms after it was ready.`);
    expect(first.storedAtMs - after.readyAtMs).toBeLessThan(5000);
  });

  test('an upgrade rolls namesrv and the brokers, and keeps the Secrets', async () => {
    const servers = async () =>
      [...(await podsOf('broker')), ...(await podsOf('namesrv'))].map(({ metadata }) => metadata.uid);
    const before = await servers();
    for (const component of ['broker', 'namesrv'])
      values[component] = { ...values[component], podAnnotations: { roll: '1' } };
    await upgrade();
    await home.kubectl(['rollout', 'status', 'statefulset/holdmq-broker']);
    expect((await servers()).filter((uid) => before.includes(uid))).toEqual([]);
    expect(await secrets()).toEqual(firstSecrets);
    await shop.flows(2);
  });

  test('a third broker, a gateway, the console and a user are added, and no pod restarts', async () => {
    const before = (await podsOf('broker')).map(({ metadata }) => metadata.uid);
    values.broker.replicas = 3;
    Object.assign(values, { gateway: { enabled: true, replicas: 1 }, console: { enabled: true } });
    values.users['stranger'] = { topics: { elsewhere: ['admin'] }, groups: { elsewhere: ['admin'] } };
    await upgrade();
    await shop.flows(3);
    expect((await podsOf('broker')).map(({ metadata }) => metadata.uid).slice(0, 2)).toEqual(before);
  });

  test('the application goes to 3 pods and to 2', async () => {
    for (const replicas of [3, 2]) {
      await shop.scale(replicas);
      await shop.flows(3);
    }
  });

  test('Redis is deleted, and namesrv fills the new one', async () => {
    await home.kubectl(['delete', 'pod', '-l', 'app.kubernetes.io/component=redis']);
    await eventually(() => holdmq('topic', 'create', 'made-afterwards'));
    await shop.flows(3);
  });

  test('no send failed, and every order was billed once, in order', async () => {
    const { placed, failed, billed } = shop.printed;
    const names = (orders) => orders.map(({ customer, number }) => `${customer}/${number}`).sort();
    await shop.stopOrdering();
    await eventually(async () =>
      expect(JSON.parse(await holdmq('group', 'progress', 'billing', '--json')).lag).toBe(0),
    );
    expect(failed).toEqual([]);
    await eventually(() => expect(names(billed)).toEqual(names(placed)), 10_000);
    // Each pod's lines are in order, and a queue's epoch rises with every new owner, so no clock is needed.
    const latest = new Map<string, number>();
    for (const { orderKey, number } of billed.filter((bill) => bill.orderKey).sort((a, b) => a.epoch - b.epoch)) {
      expect([orderKey, number]).toEqual([orderKey, (latest.get(orderKey) ?? 0) + 1]);
      latest.set(orderKey, number);
    }
    const statuses = [...(await shop.pods()), ...(await home.get('pods')).items].flatMap(({ status }) => [
      ...status.containerStatuses,
      ...(status.initContainerStatuses ?? []),
    ]);
    expect(statuses.filter(({ restartCount }) => restartCount > 0)).toEqual([]);
    console.log(`${placed.length} orders were placed and billed, under ${latest.size} order keys and without.`);
  });
});

test("no credentials, wrong ones and another user's rights get nothing but liveness and readiness", async () => {
  const [passwords, tls, redis] = await secrets();
  const hostOf = async (component: string) => (await podsOf(component))[0].status.podIP;
  const [from, neighbour] = await shop.pods();
  const targets = {
    ca: tls['ca.crt'],
    serverName: 'holdmq-namesrv',
    callers: { nobody: '', impostor: 'admin:wrong', stranger: `stranger:${passwords.stranger}` },
    servers: [
      { host: await hostOf('namesrv'), port: 9876, services: ['NAMESRV_SERVICE'] },
      { host: await hostOf('broker'), port: 10911, services: ['BROKER_SERVICE', 'BROKER_ADMIN_SERVICE'] },
      { host: await hostOf('gateway'), port: 8081, services: ['SIDECAR_SERVICE'] },
      { host: await hostOf('console'), port: 8080, services: [] },
    ],
    redis: { host: await hostOf('redis'), name: 'holdmq-redis', ca: redis['ca.crt'] },
    sidecarHost: neighbour.status.podIP,
  };
  const script = readFileSync(join(__dirname, 'try-ports.js'), 'utf8');
  const command = ['exec', '-i', from.metadata.name, '-c', 'shop', '--', 'node', '-', JSON.stringify(targets)];
  // The kubelet takes up to a minute or two to bring a new user to pods that are running.
  const seen = await eventually(async () => {
    const report = JSON.parse(await shop.namespace.kubectl(command, script));
    expect(report.rpcs.filter(({ who, status }) => who === 'stranger' && status === 'UNAUTHENTICATED')).toEqual([]);
    return report;
  }, 180_000);

  expect(seen.rpcs.length).toBeGreaterThan(100);
  expect(seen.rpcs.filter(({ who, status }) => who !== 'stranger' && status !== 'UNAUTHENTICATED')).toEqual([]);
  const served = seen.rpcs.filter(({ who, status }) => who === 'stranger' && status !== 'PERMISSION_DENIED');
  // These ask about no topic or group as they are sent here: they have no batch or handle, or describe a server.
  const aboutNothing = /^(DescribeCluster|DescribeBroker|SendStream|Consume|Ack|Nack|Extend|Cancel|Resolve)$/;
  expect(served.filter(({ method }) => !aboutNothing.test(method))).toEqual([]);
  expect(JSON.stringify(served)).not.toMatch(/orders|billing/);
  const isProbe = ({ path }) => ['/livez', '/readyz'].includes(path);
  expect(seen.pages.filter((page) => !(isProbe(page) ? [200] : [401, 403]).includes(page.status))).toEqual([]);
  expect(seen).toMatchObject({
    redis: expect.stringMatching(/NOAUTH|unreachable/),
    sidecarPort: 'ECONNREFUSED',
    sidecarMetrics: 403,
  });
});

test('fewer brokers are refused until the last is retired, and dropping a topic from the values keeps it', async () => {
  values.broker.replicas = 2;
  await expect(upgrade()).rejects.toThrow(/pre-upgrade hooks failed/);
  expect(await home.kubectl(['logs', 'job/holdmq-prepare'])).toContain('holdmq broker retire holdmq-broker-2');
  expect(await podsOf('broker')).toHaveLength(3);

  await holdmq('broker', 'retire', 'holdmq-broker-2', '--force');
  await helm(['upgrade', 'holdmq', CHART, '-n', home.name, '--wait', '-f', '-'], JSON.stringify(values));
  expect(await podsOf('broker')).toHaveLength(2);
  expect(JSON.parse(await holdmq('group', 'progress', 'billing', '--json'))).toMatchObject({ lag: 0 });
});

test('uninstalling keeps the volumes and the Secrets, and a new release finds its messages', async () => {
  await holdmq('send', 'made-afterwards', 'still here');
  await shop.namespace.delete();
  await release('uninstall', 'holdmq', '--wait');
  expect((await home.get('pvc')).items).toHaveLength(3);
  const { image, redis } = values;
  await helm(['install', 'holdmq', CHART, '-n', home.name, '--wait', '-f', '-'], JSON.stringify({ image, redis }));
  // The users are no longer in the values, so their passwords are gone.
  const [{ shop: _removed, ...passwords }, ...others] = firstSecrets;
  expect(await secrets()).toEqual([passwords, ...others]);
  expect(await holdmq('consume', 'made-afterwards', '--count', '1')).toBe('still here\n');
});
