import { join } from 'node:path';
import { DockerComposeEnvironment, Wait, type StartedDockerComposeEnvironment } from 'testcontainers';
import { IMAGES } from '../support/images';
import { runHoldmq } from '../support/processes';

let compose: StartedDockerComposeEnvironment | undefined;
afterAll(() => compose?.down({ removeVolumes: true, timeout: 0 }));

test('the Compose cluster serves the command line on its default ports, and keeps messages over a restart', async () => {
  compose = await new DockerComposeEnvironment(join(__dirname, '../../deploy'), 'compose.yaml')
    .withEnvironment({ IMAGE: IMAGES.holdmq, REDIS_IMAGE: IMAGES.redis })
    .withDefaultWaitStrategy(Wait.forAll([]))
    .withClientOptions({ commandOptions: ['--wait'] })
    .up();
  const holdmq = async (args: string[], input?: string) => {
    const { code, stdout, stderr } = await runHoldmq(args, { input });
    expect({ code, stderr }).toMatchObject({ code: 0 });
    return stdout;
  };
  const lines = Array.from({ length: 100 }, (_, index) => `order ${index}`);
  expect(JSON.parse(await holdmq(['cluster', 'status', '--json'])).brokers).toMatchObject([{ up: true }, { up: true }]);
  await holdmq(['topic', 'create', 'orders']);
  await holdmq(['send', 'orders'], lines.join('\n'));
  for (const broker of ['broker-0-1', 'broker-1-1']) await compose.getContainer(broker).restart({ timeout: 30_000 });
  const read = await holdmq(['consume', 'orders', '--group', 'billing', '--count', '100']);
  expect(read.trimEnd().split('\n').sort()).toEqual(lines.sort());
  expect((await fetch('http://127.0.0.1:8080')).status).toBe(200);
}, 300_000);
