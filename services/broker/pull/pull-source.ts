import { HoldMQError, quote, topicNotFound } from '../../protocol/errors';
import type { PullRequest, TopicSpec } from '../../protocol/generated/wire';
import type { BrokerContext } from '../broker-context';
import { checkFilterInForce, leaseLost, type Lease } from '../groups/lease';
import type { PullSource } from './pull';

export function sourceOfLease(lease: Lease): PullSource {
  if (!lease.owner) throw leaseLost();
  return { topic: lease.terms.topic, queue: lease.cursor.queue, filter: lease.owner.filter, lease };
}

export function sourceOfReader(request: PullRequest, { catalog, filters, store }: BrokerContext): PullSource {
  const topic = catalog.topic(request.topic);
  checkReadable(topic);
  catalog.checkQueueId(topic, request.queueId);
  const filter = filters.compile(request.filter);
  return { topic: topic.name, queue: store.queue(topic.id, request.queueId), filter, lease: undefined };
}

/** The checks that a change of spec can turn, so a pull passes them each time that it runs. */
export function checkSource({ topic, queue, lease }: PullSource, { catalog }: BrokerContext): void {
  if (!lease) {
    if (queue.deleted) throw topicNotFound(topic);
    return checkReadable(catalog.topic(topic));
  }
  if (lease.cursor.retired || !lease.owner) throw leaseLost();
  const subscribed = catalog.subscribed(lease.terms.group, topic);
  const { name, paused } = subscribed.group;
  checkReadable(subscribed.topic);
  if (paused)
    throw new HoldMQError('GROUP_PAUSED', `Group ${quote(name)} is paused.`, `Run: holdmq group resume ${name}`);
  checkFilterInForce(subscribed, lease.owner.request.filter);
}

function checkReadable({ name, readDisabled }: TopicSpec): void {
  if (!readDisabled) return;
  throw new HoldMQError('TOPIC_DISABLED', `Topic ${quote(name)} cannot be read.`, 'See: holdmq topic update --help');
}
