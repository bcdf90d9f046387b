import { groupBy, trace } from './check-history';
import type { Event } from './history';

const longest = (spansMs: number[]) => spansMs.reduce((a, b) => Math.max(a, b), 0);

/**
 * The queues that changed owner since that time, and the longest that one stood still: from the end of the old owner's
 * last handler to the start of the new owner's first. That includes the wait for a message to be sent to it.
 */
export function moves(events: readonly Event[], sinceMs: number) {
  const runs = trace(events).runs.filter(({ queue }) => !queue.endsWith('/-1'));
  const pausesMs = groupBy(runs, ({ queue }) => queue).flatMap((all) => {
    const owners = groupBy(all, ({ epoch }) => `${epoch}`);
    return owners.slice(1).flatMap(([{ atMs }], before) => {
      const endsMs = owners[before].map((run) => run.endedAtMs ?? run.atMs).filter((endMs) => endMs <= atMs);
      return atMs < sinceMs ? [] : atMs - longest(endsMs);
    });
  });
  return { movedQueues: pausesMs.length, longestPauseMs: longest(pausesMs) };
}

/** Of the sends since that time: the longest wait for an answer, and from the answer to a handler. */
export function waits(events: readonly Event[], sinceMs: number) {
  const messages = [...trace(events).messages.values()].filter(({ atMs, answer }) => atMs >= sinceMs && answer);
  const sendMs = (keyed: boolean) =>
    longest(messages.filter(({ key }) => Boolean(key) === keyed).map(({ atMs, answer }) => answer!.atMs - atMs));
  return {
    longestUnkeyedSendMs: sendMs(false),
    longestKeyedSendMs: sendMs(true),
    longestDeliveryMs: longest(messages.map(({ answer, runs }) => (runs[0]?.atMs ?? 0) - answer!.atMs)),
  };
}
