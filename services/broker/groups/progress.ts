import type { GroupSpec, QueueProgress, Subscription } from '../../protocol/generated/wire';
import { RETRY_QUEUE_ID } from '../../protocol/names';
import { nextTurn } from '../../runtime/clock';
import type { BrokerContext } from '../broker-context';
import type { Cursor } from '../store/store';
import type { LeaseService } from './lease-service';

/** The first few say what is wrong, and the answer stays small. */
const MAX_STUCK_PER_QUEUE = 16;
/** So that a scrape of many queues holds up no message. */
const QUEUES_PER_TURN = 64;

/** How far a group has come on each of its queues here, whether or not a member is running. */
export async function progressOf(
  group: GroupSpec,
  context: BrokerContext,
  leases: LeaseService,
): Promise<QueueProgress[]> {
  const subscriptions = new Map(group.subscriptions.map((subscription) => [subscription.topicId, subscription]));
  const queues: QueueProgress[] = [];
  for (const cursor of context.store.groups.cursorsOf(group.id)) {
    if (queues.length % QUEUES_PER_TURN === 0) await nextTurn(context.clock);
    const subscription = subscriptions.get(cursor.topicId);
    if (subscription && !cursor.retired) queues.push(await progressOn(cursor, subscription, context, leases));
  }
  return queues;
}

async function progressOn(
  cursor: Cursor,
  { topic, filter: inForce }: Subscription,
  { filters, store, traffic }: BrokerContext,
  leases: LeaseService,
): Promise<QueueProgress> {
  const { queueId, instance } = cursor;
  const filter = filters.compile(queueId === RETRY_QUEUE_ID ? null : inForce);
  const { count, isUpperBound, oldestStoredAtMs } = await store.groups.lag(cursor, filter.tags);
  const isSql = !filter.matchesAll && !filter.tags;
  const lease = leases.on(cursor);
  const inFlight = lease && lease.pulledTo > cursor.floor ? cursor.unackedBetween(cursor.floor, lease.pulledTo) : 0;
  const { matched, filteredOut } = traffic.ofFilter(cursor, inForce);
  const stuck = [...cursor.failures].sort(([a], [b]) => a - b).slice(0, MAX_STUCK_PER_QUEUE);
  return {
    topic,
    queueId,
    instance,
    brokerOffset: cursor.queue.maxOffset,
    consumerOffset: cursor.floor,
    lag: count,
    // What is in flight has passed the filter.
    lagIsUpperBound: isUpperBound || (isSql && count > inFlight),
    inFlight,
    owner: lease?.terms.holder ?? '',
    oldestStoredAtMs,
    stuck: stuck.map(([offset, { attempts, lastError }]) => ({ offset, attempts, lastError })),
    matched,
    filteredOut,
  };
}
