import { NAMESRV_SERVICE } from '../../../services/protocol/services';
import { Channel } from '../../../services/runtime/rpc/channel';
import { duplex } from '../../../services/runtime/rpc/handlers';
import { startRpcServer } from '../../../services/runtime/rpc/server';
import { ClientSecurity } from '../../../services/runtime/security/client-security';
import { ServerSecurity } from '../../../services/runtime/security/server-security';
import { Node, Process, World } from '../../support/simulation/world';

/** Sends 20 frames, ten before `harm` and ten after, and tells what each end has seen 20 s later. */
async function streamThrough(harm: (world: World, server: Node) => unknown) {
  const world = new World(1);
  const { scheduler } = world;
  const { JoinGroup } = NAMESRV_SERVICE;
  const seen = { frames: [] as string[], error: undefined as string | undefined, afterMs: Infinity };
  const handlers = {
    JoinGroup: duplex<{ group: string }, object>(() => ({ onFrame: ({ group }) => seen.frames.push(group) })),
  };
  const server = new Node(world, 'server', (process) => {
    const security = new ServerSecurity({ insecure: true }, process);
    const services = [{ definition: { JoinGroup }, handlers }];
    return startRpcServer({ listen: { host: 'server', port: 1 }, security, services }, process);
  });
  await scheduler.run(async () => {
    server.start();
    const peer = { name: 'it', addresses: ['server:1'], remedy: '', security: new ClientSecurity({}) };
    const stream = new Channel(peer, new Process(world, 'client', 'client', world.dice)).open(JoinGroup, {
      onFrame: () => {},
      onClose: (error) => Object.assign(seen, { error: error?.code, afterMs: scheduler.nowMs - 1000 }),
    });
    for (const group of FRAMES.slice(0, 10)) stream.send({ group });
    await scheduler.sleep(1000);
    await harm(world, server);
    for (const group of FRAMES.slice(10)) stream.send({ group });
    await scheduler.sleep(20_000);
  });
  return seen;
}

const FRAMES = Array.from({ length: 20 }, (_, number) => `frame-${number}`);

test('a short partition only holds frames back, and they arrive in order', async () => {
  const seen = await streamThrough(({ wires, scheduler }) => scheduler.at(4000, wires.partition(['server'])));
  expect(seen).toEqual({ frames: FRAMES, error: undefined, afterMs: Infinity });
});

test.each<[string, (world: World, server: Node) => unknown, string, number, number]>([
  ['a graceful stop', (_, server) => server.stop(), 'STOPPING', 0, 500],
  ['a kill', (_, server) => server.kill(), 'UNAVAILABLE', 0, 500],
  ['a reset', ({ wires }) => wires.reset(wires.openSockets()[0]), 'UNAVAILABLE', 0, 500],
  ['a power cut', (_, server) => server.cutPower(), 'UNAVAILABLE', 4500, 8500],
  ['a long partition', ({ wires }) => wires.partition(['client'], ['server']), 'UNAVAILABLE', 4500, 8500],
])('a client hears of %s as it would over TCP', async (_, harm, error, earliestMs, latestMs) => {
  const seen = await streamThrough(harm);
  expect(seen).toMatchObject({ frames: FRAMES.slice(0, 10), error });
  expect(seen.afterMs).toBeGreaterThan(earliestMs);
  expect(seen.afterMs).toBeLessThan(latestMs);
});
