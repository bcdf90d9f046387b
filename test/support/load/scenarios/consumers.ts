import type { Event, Started } from '../history';
import { GROUP, type App, type Stage } from '../stage';
import { moves } from '../timings';

/** Consumers go 1, 4, 2; each is replaced in turn; then all stop, and others start. */
export async function scaleAndRestart(stage: Stage) {
  await stage.open();
  const [, first] = await Promise.all([stage.producer(), stage.consumer()]);
  await stage.flowing();
  const sinceMs = Date.now();
  const [second, ...lasting] = await Promise.all([true, false, true].map((sidecar) => stage.consumer({ sidecar })));
  await stage.flowing();
  await Promise.all([stage.stop(first), stage.stop(second)]);
  await stage.flowing();
  const replacements: App[] = [];
  for (const app of lasting) {
    await stage.stop(app);
    replacements.push(await stage.consumer({ sidecar: app.sidecar !== undefined }));
    await stage.flowing();
  }
  const figures = moves(stage.history.events, sinceMs);

  await Promise.all(replacements.map((app) => stage.stop(app)));
  await Promise.all([stage.consumer(), stage.consumer({ sidecar: true })]);
  await stage.flowing();
  return { ...(await stage.audit()), figures };
}

export const VICTIMS = ['a consumer on the library', 'an app and its sidecar', 'an app behind a sidecar'] as const;
type Victim = (typeof VICTIMS)[number];

/** Starts the load, and has one consumer's handler hang, so that the fault is sure to catch it at work. */
async function pickVictim(stage: Stage, which: Victim, redis = '') {
  await stage.open({ redis });
  const victim = (await stage.load())[which === 'a consumer on the library' ? 0 : 1];
  const stalling = stage.history.sees('a handler to hang', ({ stalls }) => stalls);
  victim.program.signal('SIGUSR2');
  const stalled = (await stalling) as Event<Started>;
  const { queues } = await stage.admin.groups.progress(GROUP);
  const committed = new Map(
    queues.map(({ broker, queueId, consumerOffset }) => [`${broker}/${queueId}`, consumerOffset]),
  );
  const processes = which === 'an app and its sidecar' ? [victim.sidecar!, victim.program] : [victim.program];
  return { victim, stalled, committed, processes };
}

export const killConsumer = (which: Victim) => async (stage: Stage) => {
  const { victim, processes, ...before } = await pickVictim(stage, which);
  const sinceMs = Date.now();
  await Promise.all(processes.map((each) => each.kill()));
  stage.forget(victim);
  await stage.flowing();
  return { ...(await stage.audit()), victim: victim.name, ...before, figures: moves(stage.history.events, sinceMs) };
};

export const freezeConsumer = (which: Victim) => async (stage: Stage) => {
  const { history } = stage;
  const { victim, processes, ...before } = await pickVictim(stage, which);
  const sinceMs = Date.now();
  for (const each of processes) each.freeze();
  await history.settled();
  await history.settled();
  const figures = moves(history.events, sinceMs);

  const aborting = history.sees('the hung handler to be aborted', ({ run }) => run === before.stalled.run);
  for (const each of processes) each.thaw();
  const abort = await aborting;
  await stage.flowing();
  return { ...(await stage.audit()), victim: victim.name, ...before, abort, figures };
};

/** The consumer falls silent, as on a machine that loses power, and every namesrv and Redis die with it. */
export async function loseConsumerAndRegistry(stage: Stage) {
  const { history, cluster } = stage;
  const redis = await stage.redis();
  const { victim, stalled } = await pickVictim(stage, 'a consumer on the library', redis.url);
  const registry = [redis.program, ...cluster.namesrvs];
  const sinceMs = Date.now();
  victim.program.freeze();
  stage.forget(victim);
  await Promise.all(registry.map((each) => each.kill()));
  await history.settled();
  await history.settled();
  const figures = moves(history.events, sinceMs);

  await victim.program.kill();
  await Promise.all(registry.map((each) => each.start()));
  await stage.flowing();
  return { ...(await stage.audit()), stalled, figures };
}
