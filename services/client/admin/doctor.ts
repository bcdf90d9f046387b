import { HoldMQError } from '../../protocol/errors';
import { sleep } from '../../runtime/clock';
import { integerOption } from '../options';
import { inParallel, unless, type AdminLink } from './admin-link';
import { readClusterStatus, type ClusterStatus } from './cluster-status';
import { CAUSES, clusterFindings, topicFindings, type Finding } from './findings';
import { groupFindings, hangingFindings, hangingQueues } from './group-findings';
import { readAllProgress, readProgress, type GroupProgress } from './group-progress';

/** A message is taken to hang only if it is still there after this long. */
const SECOND_LOOK_AFTER_MS = 2000;

export interface DiagnoseOptions {
  /** Look at the cluster and this group only. */
  readonly group?: string;
  /** Look at the cluster, this topic and the groups that read it only. */
  readonly topic?: string;
  /** The age from which an unfinished message counts as stuck. Default 60 s. */
  readonly stuckAfterMs?: number;
}

/** For other operations these are failures. Here they are the answer. */
async function orNoRoute(look: Promise<Finding[]>): Promise<Finding[]> {
  try {
    return await look;
  } catch (error) {
    if (!(error instanceof HoldMQError)) throw error;
    const { code, problem, remedy, retryable } = error;
    if (retryable || code === 'TOPIC_NOT_FOUND') return [{ cause: 'no-route', problem, remedy }];
    if (code !== 'GROUP_NOT_FOUND') throw error;
    const advice =
      'A group is made when its first consumer subscribes. Check its name, that its topic exists, and its log.';
    return [{ cause: 'no-members', problem, remedy: advice }];
  }
}

const notSubscribed = (group: string, topic: string): Finding => ({
  cause: 'no-members',
  group,
  problem: `Group "${group}" is not subscribed to topic "${topic}".`,
  remedy: `Check the topic's name in the consumer, or run: holdmq group subscribe ${group} ${topic}`,
});

async function lookAgain(link: AdminLink, groups: GroupProgress[], stuckAfterMs: number): Promise<Finding[]> {
  const suspects = groups.filter((progress) => hangingQueues(progress, stuckAfterMs).length > 0);
  if (suspects.length > 0) await sleep(link.clock, SECOND_LOOK_AFTER_MS);
  const findings = await inParallel(suspects, async (before) => {
    const after = await unless(['GROUP_NOT_FOUND'], readProgress(link, before.group.name));
    return after ? hangingFindings(before, after, stuckAfterMs) : [];
  });
  return findings.flat();
}

async function examineGroups(link: AdminLink, status: ClusterStatus, options: DiagnoseOptions): Promise<Finding[]> {
  const { group, topic } = options;
  const stuckAfterMs = integerOption('stuckAfterMs', options.stuckAfterMs, { fallback: 60_000, min: 0 });
  if (topic !== undefined) await link.requireTopic(topic);
  const topicsOf = (progress: GroupProgress): string[] => progress.group.subscriptions.map((own) => own.topic);
  const groups =
    group === undefined
      ? (await readAllProgress(link)).filter((progress) => topic === undefined || topicsOf(progress).includes(topic))
      : [await readProgress(link, group)];
  const topics = group === undefined ? status.topics.map(({ name }) => name) : groups.flatMap(topicsOf);
  return [
    ...(topic === undefined ? topics : [topic]).flatMap((name) => [...topicFindings(status, name)]),
    ...(group !== undefined && topic !== undefined && !topics.includes(topic) ? [notSubscribed(group, topic)] : []),
    ...groups.flatMap((progress) => groupFindings(progress, status.topics, (group ?? topic) !== undefined)),
    ...(await lookAgain(link, groups, stuckAfterMs)),
  ];
}

async function examine(link: AdminLink, options: DiagnoseOptions): Promise<Finding[]> {
  const status = await readClusterStatus(link);
  // With no broker, namesrv knows no topic or group either.
  const ofGroups = status.brokers.length === 0 ? [] : await orNoRoute(examineGroups(link, status, options));
  return [...clusterFindings(status), ...ofGroups];
}

export async function diagnose(link: AdminLink, options: DiagnoseOptions): Promise<Finding[]> {
  const findings = await orNoRoute(examine(link, options));
  return findings.sort((a, b) => CAUSES.indexOf(a.cause) - CAUSES.indexOf(b.cause));
}
