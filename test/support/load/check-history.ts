// Compares what was confirmed to producers with what the handlers of one group saw.
import type { Event, Sent, Started } from './history';

export interface Run extends Event<Started> {
  /** Its place in the history, and that of its end. A run whose process died has none. */
  startIndex: number;
  endIndex?: number;
  endedAtMs?: number;
  outcome?: 'handled' | 'threw' | 'aborted';
}

export interface Trace extends Event<Sent> {
  answer?: Event;
  runs: Run[];
}

/** Each message with its answer and its handlers' runs, in the order sent; and all runs, in the order started. */
export function trace(events: readonly Event[]) {
  const messages = new Map<string, Trace>();
  const runs = new Map<string, Run>();
  for (const [index, event] of events.entries()) {
    if (event.type === 'sent') messages.set(event.id, { ...event, runs: [] });
    else if (event.type === 'confirmed' || event.type === 'failed') messages.get(event.id)!.answer = event;
    else if (event.type === 'started') {
      runs.set(event.run, { ...event, startIndex: index });
      messages.get(event.id)?.runs.push(runs.get(event.run)!);
    } else if (event.type !== 'ready') {
      Object.assign(runs.get(event.run)!, { outcome: event.type, endIndex: index, endedAtMs: event.atMs });
    }
  }
  return { messages, runs: [...runs.values()] };
}

export function groupBy<T>(items: Iterable<T>, nameOf: (item: T) => string) {
  const groups = new Map<string, T[]>();
  for (const item of items) {
    const name = nameOf(item);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name)!.push(item);
  }
  return [...groups.values()];
}

const successes = ({ runs }: Trace) => runs.filter(({ outcome }) => outcome === 'handled');
const leaseOf = ({ queue, epoch }: Run) => `${queue} ${epoch}`;

/** Of one key's messages: runs that began before an earlier message was handled, or went back under one lease. */
function outOfOrder(messages: Trace[]) {
  const wrong = new Set<Run>();
  const latestUnderLease = new Map<string, number>();
  let allHandledAtIndex = -1;
  for (const message of messages) {
    for (const run of message.runs) {
      if (run.startIndex < Math.max(allHandledAtIndex, latestUnderLease.get(leaseOf(run)) ?? -1)) wrong.add(run);
    }
    for (const run of message.runs) latestUnderLease.set(leaseOf(run), run.startIndex);
    // One that was never handled is reported as lost, unless its send failed.
    const [first] = successes(message)
      .map(({ endIndex }) => endIndex!)
      .sort((a, b) => a - b);
    allHandledAtIndex = Math.max(allHandledAtIndex, first ?? -1);
  }
  return [...wrong];
}

/** Of one key's messages: pairs of runs that were at work at once, with neither told to abort. */
function overlapping(messages: Trace[]) {
  const pairs: [Run, Run][] = [];
  let open: Run[] = [];
  for (const run of messages.flatMap(({ runs }) => runs).sort((a, b) => a.startIndex - b.startIndex)) {
    open = open.filter(({ endIndex = -1 }) => endIndex > run.startIndex);
    for (const other of open) pairs.push([other, run]);
    open.push(run);
  }
  return pairs;
}

/** Of one queue's runs: those that began after a later owner's. */
function stale(runs: Run[]) {
  let newest = 0;
  return runs.filter(({ epoch }) => epoch < (newest = Math.max(newest, epoch)));
}

const epochsTellApart = ([a, b]: [Run, Run]) => a.queue === b.queue && a.epoch !== b.epoch;

export function checkHistory(events: readonly Event[]) {
  const { messages: byId, runs } = trace(events);
  const messages = [...byId.values()];
  const keys = groupBy(
    messages.filter(({ key }) => key),
    ({ key }) => key!,
  );
  const overlaps = keys.flatMap(overlapping);
  const confirmed = messages.filter(({ answer }) => answer?.type === 'confirmed');
  const placesOf = ({ runs }: Trace) => new Set(runs.map(({ queue, offset }) => `${queue} ${offset}`));
  return {
    confirmed: confirmed.length,
    /** No fault excuses any of these. */
    broken: {
      lost: confirmed.filter((message) => successes(message).length === 0),
      neverSent: runs.filter(({ id }) => !byId.has(id)),
      outOfOrder: keys.flatMap(outOfOrder),
      overlaps: overlaps.filter((pair) => !epochsTellApart(pair)),
      keyedAndStoredTwice: keys.flat().filter((message) => placesOf(message).size > 1),
      leasesWithTwoOwners: groupBy(runs, leaseOf).flatMap((all) => all.find(({ by }) => by !== all[0].by) ?? []),
    },
    /** Some faults excuse some of these. */
    marks: {
      failedSends: messages.filter(({ answer }) => answer?.type === 'failed'),
      unansweredSends: messages.filter(({ answer }) => !answer),
      duplicates: messages.filter((message) => successes(message).length > 1),
      interrupted: runs.filter(({ outcome }) => outcome === undefined || outcome === 'aborted'),
      fencedOverlaps: overlaps.filter(epochsTellApart),
      staleStarts: groupBy(runs, ({ queue }) => queue).flatMap(stale),
    },
  };
}

export type Findings = ReturnType<typeof checkHistory>;

/** The kinds that were found, each with its count and its first cases: `{}` if all is well, and short if not. */
export const found = (kinds: Record<string, unknown[]>) =>
  Object.fromEntries(
    Object.entries(kinds)
      .filter(([, cases]) => cases.length > 0)
      .map(([kind, cases]) => [kind, { count: cases.length, first: cases.slice(0, 3) }]),
  );
