import type { TopicRoute } from '../cluster/route';
import type { MessageQueue } from '../received-message';
import { allocate } from './allocation';

export const queueName = ({ topic, broker, queueId }: MessageQueue): string => `${topic}/${broker}/${queueId}`;

/** Brokers that are down count too, so that an outage moves no queue. */
export const queuesOf = ({ topic, brokers }: TopicRoute): MessageQueue[] =>
  brokers.flatMap(({ name }) =>
    Array.from({ length: topic.queues }, (_, queueId) => ({ topic: topic.name, broker: name, queueId })),
  );

/** The queues that a member owns. It is served first from those, and takes from the others what their owners leave. */
export function shareOf(route: TopicRoute, memberId: string, otherIds: readonly string[]): MessageQueue[] {
  const queues = queuesOf(route);
  const owners = allocate(queues.map(queueName), [memberId, ...otherIds]);
  return queues.filter((queue) => owners.get(queueName(queue)) === memberId);
}
