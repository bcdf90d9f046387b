import { TIMING } from '../../../services/protocol/timing';
import { startCluster } from '../../support/cluster';
import { bodies, Clients } from '../../support/consumers';
import { eventually } from '../../support/eventually';
import { startWorker } from '../../support/workers';

/** Long enough for the broker to close the connection too. */
const BLOCK_MS = TIMING.silenceMs + 5000;

let clients: Clients;
beforeAll(async () => (clients = new Clients(await startCluster())));
afterAll(() => clients.close());

/** One member blocks its event loop on the first of a key's two messages, while another is idle. */
async function block(sessionTimeoutMs: number) {
  const { topic, group } = await clients.topic(1);
  const worker = startWorker('blocking', [clients.cluster.namesrv, group, topic, BLOCK_MS, sessionTimeoutMs]);
  await clients.send(topic, ['slow', 'next'], () => ({ orderKey: 'key' }));
  await eventually(() => expect(worker.lines).toContain('started slow'));
  const other = await clients.consume({ topic, group });
  await eventually(() => expect(worker.lines).toContain('finished slow'));
  await clients.drained(group);
  return { worker, seenByOther: bodies(other.seen) };
}

test.concurrent('a handler may block the event loop for as long as sessionTimeoutMs allows', async () => {
  const { worker, seenByOther } = await block(4 * BLOCK_MS);
  await worker.stop();
  const finished = worker.lines.filter((line) => line.startsWith('finished ')).map((line) => line.split(' ')[1]);
  expect([...finished, ...seenByOther]).toEqual(['slow', 'next']);
});

test.concurrent(
  'a member that blocks for longer loses its messages, and is told that its event loop was the cause',
  async () => {
    const { worker, seenByOther } = await block(TIMING.silenceMs);
    const warnings = () => worker.lines.filter((line) => line.startsWith('warning: '));
    await eventually(() => expect(warnings()).not.toEqual([]));
    await worker.stop();
    expect(seenByOther).toEqual(['slow', 'next']);
    expect(warnings()).toEqual([expect.stringMatching(/event loop was blocked.*raise sessionTimeoutMs/)]);
  },
);
