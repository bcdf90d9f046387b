import { HoldMQError, quote } from '../../protocol/errors';
import { describeFilter, sameFilter } from '../../protocol/filter/filter';
import type { Filter, Member, Subscription } from '../../protocol/generated/wire';
import { RETRY_QUEUE_ID } from '../../protocol/names';
import type { TopicRoute } from '../cluster/route';
import type { MessageQueue } from '../received-message';
import { allocate } from './allocation';

export const queueName = ({ topic, broker, queueId }: MessageQueue): string => `${topic}/${broker}/${queueId}`;

/** Brokers that are down count too, so that an outage moves no queue. */
export const queuesOf = ({ topic, brokers }: TopicRoute): MessageQueue[] =>
  brokers.flatMap(({ name }) =>
    Array.from({ length: topic.queues }, (_, queueId) => ({ topic: topic.name, broker: name, queueId })),
  );

/** The ids of the members that share a topic's queues: those that want it with the filter in force. */
export const sharers = (members: readonly Member[], { topic, filter }: Subscription): string[] =>
  members
    .filter(({ subscriptions }) =>
      subscriptions.some((wish) => wish.topic === topic && sameFilter(wish.filter, filter)),
    )
    .map(({ id }) => id);

/** A member's queues. Whoever has a broker's queue 0 also has the retries that come back through that broker. */
export function shareOf(route: TopicRoute, memberId: string, otherIds: readonly string[]): MessageQueue[] {
  const queues = queuesOf(route);
  const owners = allocate(queues.map(queueName), [memberId, ...otherIds]);
  return queues
    .filter((queue) => owners.get(queueName(queue)) === memberId)
    .flatMap((queue) => (queue.queueId === 0 ? [queue, { ...queue, queueId: RETRY_QUEUE_ID }] : [queue]));
}

export const filterConflict = (group: string, inForce: Subscription, wanted: Filter): HoldMQError =>
  new HoldMQError(
    'SUBSCRIPTION_MISMATCH',
    `Other members of group ${quote(group)} read ${describeFilter(inForce.filter)} from ${quote(inForce.topic)}, ` +
      `and this one wants ${describeFilter(wanted)}.`,
    'It takes over when the last of them has left. To read with both filters, use two groups.',
  );
