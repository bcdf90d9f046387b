import type { GroupSpec, Specs, Subscription } from '../../protocol/generated/wire';
import { RETRY_QUEUE_ID } from '../../protocol/names';
import type { Core } from './core';
import { retryTopicId } from './state/queue';
import type { State } from './state/state';
import type { Start } from './state/subscription';

/** A mark counts only as far as the run that gave it got in this store, so that it never skips a later message. */
function startOf(
  state: State,
  broker: string,
  groupId: string,
  { topicId, generation, start }: Subscription,
): Omit<Start, 'atMs'> {
  const mark = start.find((each) => each.broker === broker);
  const offsets: number[] = [];
  for (const queue of state.topics.get(topicId)?.values() ?? []) {
    if (queue.queueId < 0) continue;
    const marked = mark ? Math.min(mark.offsets[queue.queueId] ?? 0, state.reach(queue, mark.runId) ?? 0) : 0;
    offsets[queue.queueId] = Math.max(marked, queue.minOffset);
  }
  const former = state.subscription(groupId, topicId);
  const filled = Array.from(offsets, (offset) => offset ?? 0);
  const retryEnd = state.topics.get(retryTopicId(groupId, topicId))?.get(RETRY_QUEUE_ID)?.next ?? 0;
  const position = { groupId, topicId, generation, offsets: filled };
  if (!former) return { ...position, retryOffset: retryEnd };
  const reset = { ...position, retryOffset: former.start.retryOffset, keepsRetries: true };
  return mark?.dropsRetries ? { ...reset, skipsBacklog: true, retryEnd } : reset;
}

/** The live groups as they will be once `newer` is stored. */
function groupsAfter(state: State, newer: Specs): GroupSpec[] {
  const rising = [...state.specs.groups(), ...newer.groups.toSorted((a, b) => a.version - b.version)];
  return [...new Map(rising.map((group) => [group.id, group])).values()].filter((group) => !group.deleted);
}

/** Stores the specs that are newer, together with the start of each subscription that is new or was reset. */
export function storeSpecs({ state, journal }: Core, broker: string, specs: Specs): void {
  const newer = state.specs.newer(specs);
  const change = journal.change();
  if (newer.topics.length + newer.groups.length + newer.brokers.length > 0) change.add({ op: 'specs', specs: newer });
  for (const group of groupsAfter(state, newer)) {
    for (const subscription of group.subscriptions) {
      const known = state.subscription(group.id, subscription.topicId)?.start.generation ?? -1;
      if (subscription.generation <= known || state.specs.isTopicDeleted(subscription.topicId)) continue;
      change.add({ op: 'start', start: { ...startOf(state, broker, group.id, subscription), atMs: change.nowMs } });
    }
  }
  journal.write(change, 'bookkeeping');
}
