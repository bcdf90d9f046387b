import { HoldMQError, quote } from '../../protocol/errors';
import type { QueueOffsets, StartMark } from '../../protocol/generated/wire';
import { RETRY_QUEUE_ID } from '../../protocol/names';
import { BROKER_SERVICE } from '../../protocol/services';
import type { StartPosition } from '../cluster/start-position';
import { requireAll, sum, type AdminLink } from './admin-link';
import { readProgress, type QueueProgress } from './group-progress';

export interface QueueReset extends Pick<QueueProgress, 'topic' | 'broker' | 'queueId' | 'instance'> {
  readonly fromOffset: number;
  readonly toOffset: number;
}

/** What a reset would do. The counts are of offsets, so they include messages that the filter excludes. */
export interface ResetPlan {
  readonly group: string;
  readonly replayed: number;
  readonly skipped: number;
  /** A reset to the latest also skips the messages that wait for a retry, which `skipped` does not count. */
  readonly dropsRetries: boolean;
  readonly queues: QueueReset[];
  /** The new offsets. They are fixed here, so that messages sent after the preview are never skipped. */
  readonly targets: { readonly topic: string; readonly start: StartMark[] }[];
}

const NO_RESET = 'A reset needs every broker, so nothing was changed.';

function offsetFor(position: StartPosition, { minOffset, maxOffset, offsetAt }: QueueOffsets): number {
  if (position === 'earliest') return minOffset;
  return position === 'latest' ? maxOffset : offsetAt;
}

async function marksFor(link: AdminLink, topic: string, position: StartPosition): Promise<StartMark[]> {
  const request = { topic, atMs: typeof position === 'string' ? undefined : Math.max(0, position.getTime()) };
  const read = await link.askBrokers((broker) => link.broker(broker, BROKER_SERVICE.GetOffsets, request));
  // A broker without a mark would go back to its oldest message, whatever was asked for.
  requireAll(read, NO_RESET);
  return read.answers.map(({ broker, answer: { runId, queues } }) => {
    const offsets = queues.map((queue) => offsetFor(position, queue));
    return { broker, runId, offsets, dropsRetries: position === 'latest' };
  });
}

export async function planReset(link: AdminLink, group: string, to: StartPosition, only?: string): Promise<ResetPlan> {
  const progress = await readProgress(link, group);
  requireAll(progress, NO_RESET);
  const topics = progress.group.subscriptions.map(({ topic }) => topic).filter((topic) => topic === (only ?? topic));
  if (topics.length === 0) {
    const problem = `Group ${quote(group)} does not read ${only === undefined ? 'any topic' : quote(only)}.`;
    throw new HoldMQError('CONFLICT', problem, `See: holdmq group describe ${group}`);
  }
  const targets = await Promise.all(topics.map(async (topic) => ({ topic, start: await marksFor(link, topic, to) })));
  const queues = progress.queues.flatMap(({ topic, broker, queueId, instance, consumerOffset }) => {
    const mark = targets.find((target) => target.topic === topic)?.start.find((start) => start.broker === broker);
    if (!mark || queueId === RETRY_QUEUE_ID) return [];
    return [{ topic, broker, queueId, instance, fromOffset: consumerOffset, toOffset: mark.offsets[queueId] ?? 0 }];
  });
  return {
    group,
    replayed: sum(queues, ({ fromOffset, toOffset }) => Math.max(0, fromOffset - toOffset)),
    skipped: sum(queues, ({ fromOffset, toOffset }) => Math.max(0, toOffset - fromOffset)),
    dropsRetries: to === 'latest',
    queues,
    targets,
  };
}
