import { setTimeout } from 'node:timers/promises';
import { Producer } from '../../../../services';
import { MIB } from '../../../../services/protocol/limits';
import { GROUP, TOPIC, type Stage } from '../stage';

const BACKLOG_BYTES = 1024 * MIB;
const BODY_BYTES = 4096;
const STEPS = 8;
const SIDECAR_GROUP = 'shipping';

/** A producer sends 1 GiB at full speed to one broker, past two groups that each handle about 100 messages a second. */
export async function outrunHandlers(stage: Stage) {
  const { cluster, history } = stage;
  await stage.open({ brokers: 1 });
  const [consumer, app] = await Promise.all([
    stage.consumer({ handlerMs: 200 }),
    stage.consumer({ handlerMs: 200, sidecar: true, group: SIDECAR_GROUP }),
  ]);
  const watched = { consumer: consumer.program, sidecar: app.sidecar!, broker: cluster.brokers[0] };
  /** Resident MiB at the start, after each eighth, and at the peak. */
  const memory = { consumer: [] as number[], sidecar: [] as number[], broker: [] as number[] };
  const sample = (field: 'rssBytes' | 'peakRssBytes') => {
    for (const [name, each] of Object.entries(watched)) memory[name].push(Math.round(each.usage()[field] / MIB));
  };

  const producer = new Producer({ namesrv: cluster.namesrv, sendMsgTimeout: 60_000 });
  const body = Buffer.alloc(BODY_BYTES, 'backlog/1'.padEnd(BODY_BYTES));
  const failures: unknown[] = [];
  const sent = BACKLOG_BYTES / BODY_BYTES;
  for (let count = 0; count < sent; count++) {
    if (count % (sent / STEPS) === 0) sample('rssBytes');
    await producer.ready();
    producer.send({ topic: TOPIC, body }).catch((error) => failures.push(error));
  }
  await producer.close();
  // Time for a consumer that has no bound to pull the backlog in.
  await setTimeout(5000);
  await history.active(consumer.name, app.name);
  sample('rssBytes');
  sample('peakRssBytes');

  await Promise.all([stage.stop(consumer), stage.stop(app)]);
  const groups = await Promise.all(
    Object.entries({ [GROUP]: consumer.name, [SIDECAR_GROUP]: app.name }).map(async ([group, name]) => ({
      handled: history.events.filter(({ type, by }) => type === 'handled' && by === name).length,
      lag: (await stage.admin.groups.progress(group)).lag!,
    })),
  );
  return { sent, failures, groups, memory };
}
