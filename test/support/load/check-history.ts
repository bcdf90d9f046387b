// Compares what was confirmed to producers with what the handlers of one group saw.
import { UNUSED_FILTER_MS } from '../../../services/broker/groups/filter-set';
import type { Event, Sent, Started } from './history';

/** A fault can have effects for this long after it has healed: the time that silence takes to be noticed, and more. */
const FAULT_SETTLES_MS = 15_000;
/** The aborts that an application brings about, and that need no fault. */
const CHOSEN_ABORTS = ['HANDLER_TIMEOUT', 'DRAIN_TIMEOUT'];

export interface Run extends Event<Started> {
  /** Its place in the history, and that of its end. A run whose process died unobserved has none. */
  startIndex: number;
  endIndex?: number;
  endedAtMs?: number;
  outcome?: 'handled' | 'threw' | 'aborted' | 'died';
  signal?: { index: number; atMs: number; reason: string };
  /** Its message has been redriven, and so has lost its place in its key's order. */
  redriven?: true;
}

export interface Trace extends Event<Sent> {
  sentIndex: number;
  answer?: Event;
  runs: Run[];
  /** Where it was first seen among the dead letters. */
  deadIndex?: number;
  /** What an operator last knew of it, if it has been a dead letter. */
  fate?: 'dead' | 'redriving';
  wasRedriven?: true;
}

/** Each message with its answer and its handlers' runs, in the order sent; and all runs, in the order started. */
export function trace(events: readonly Event[]) {
  const messages = new Map<string, Trace>();
  const runs = new Map<string, Run>();
  for (const [index, event] of events.entries()) {
    const message = 'id' in event ? messages.get(event.id) : undefined;
    switch (event.type) {
      case 'sent':
        messages.set(event.id, { ...event, sentIndex: index, runs: [] });
        break;
      case 'confirmed':
      case 'failed':
        message!.answer = event;
        break;
      case 'started':
        runs.set(event.run, { ...event, startIndex: index, redriven: message?.wasRedriven });
        message?.runs.push(runs.get(event.run)!);
        break;
      case 'signalled':
        runs.get(event.run)!.signal = { index, atMs: event.atMs, reason: event.reason };
        break;
      case 'handled':
      case 'threw':
      case 'aborted':
      case 'died':
        Object.assign(runs.get(event.run)!, { outcome: event.type, endIndex: index, endedAtMs: event.atMs });
        break;
      case 'dead':
        message!.deadIndex ??= index;
        message!.fate = 'dead';
        break;
      case 'redriving':
        message!.wasRedriven = true;
        message!.fate = 'redriving';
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
const inOneBatch = (a: Run, b: Run) => a.batch !== undefined && a.batch === b.batch;
const byStart = (a: Run, b: Run) => a.startIndex - b.startIndex;

/** What the operator and the faults did to the group, and so what it is owed. */
class Circumstances {
  readonly resets: { index: number; atMs: number; to: string; succeeded: boolean }[] = [];
  readonly #filters: { index: number; atMs: number; tags: readonly string[] }[] = [];
  readonly #harshFaults = new Map<string, { fromMs: number; toMs: number }>();

  constructor(events: readonly Event[]) {
    for (const [index, event] of events.entries()) {
      if (event.type === 'resetting') this.resets.push({ index, atMs: event.atMs, to: event.to, succeeded: false });
      if (event.type === 'reset') this.resets.at(-1)!.succeeded = true;
      if (event.type === 'filter') this.#filters.push({ index, atMs: event.atMs, tags: event.tags });
      if (event.type === 'fault' && event.harsh)
        this.#harshFaults.set(event.fault, { fromMs: event.atMs, toMs: Infinity });
      if (event.type === 'healed' && this.#harshFaults.has(event.fault)) {
        this.#harshFaults.get(event.fault)!.toMs = event.atMs + FAULT_SETTLES_MS;
      }
    }
  }

  /** From where in the history the group need no longer get the message: Infinity unless it is filtered or skipped. */
  waivedAt({ sentIndex, tag }: Trace) {
    const inForce = this.#filters.findLastIndex(({ index }) => index < sentIndex);
    const excluding = this.#filters.slice(Math.max(0, inForce)).find(({ tags }) => !tags.includes(tag!));
    const skipping = this.resets.find(({ index, to }) => to === 'latest' && index > sentIndex);
    return Math.min(excluding?.index ?? Infinity, skipping?.index ?? Infinity);
  }

  /** A retry that no filter of the group wants any more goes to any member, rather than being lost. */
  isRetryOfDroppedFilter({ queue, atMs }: Run) {
    return queue.endsWith('/-1') && atMs >= (this.#filters.at(-1)?.atMs ?? Infinity) + UNUSED_FILTER_MS;
  }

  wasHarsh(fromMs: number, toMs: number) {
    return [...this.#harshFaults.values()].some((fault) => fault.fromMs <= toMs && fault.toMs >= fromMs);
  }

  /** Whether the application, a reset or a fault accounts for the abort of this run. */
  explainsAbort({ atMs, signal }: Run) {
    const wasReset = this.resets.some((reset) => reset.atMs <= signal!.atMs && atMs < reset.atMs + FAULT_SETTLES_MS);
    return CHOSEN_ABORTS.includes(signal!.reason) || wasReset || this.wasHarsh(atMs, signal!.atMs);
  }

  /** How many times resets may have had the group start over, by the time of this run. */
  replaysBefore({ startIndex }: Run) {
    return this.resets.filter(({ index }) => index < startIndex).length;
  }
}

/** From where in the history a message no longer holds back its key. */
function releasedAt(message: Trace, circumstances: Circumstances) {
  const { deadIndex, runs } = message;
  const ends = successes(message).map(({ endIndex }) => endIndex!);
  if (deadIndex !== undefined) {
    // Its last attempt made it a dead letter. After a reset there is no telling which one that was.
    const attempts = runs.filter(({ startIndex }) => startIndex < deadIndex);
    const last = attempts.at(-1);
    ends.push((last && circumstances.replaysBefore(last) > 0 ? attempts[0] : last)?.startIndex ?? -1);
  }
  const released = Math.min(...ends, circumstances.waivedAt(message));
  // One that was never handled is reported as lost, unless its send failed.
  return released === Infinity ? -1 : released;
}

/** Of one key's messages: runs that began while an earlier message was unsettled, and not behind it in one batch. */
function overtaking(messages: Trace[], circumstances: Circumstances) {
  const released = messages.map((message) => releasedAt(message, circumstances));
  let allReleasedAt = -1;
  return messages.flatMap(({ runs }, place) => {
    allReleasedAt = Math.max(allReleasedAt, released[place - 1] ?? -1);
    const holdsBack = (run: Run) => (earlier: Trace, at: number) =>
      released[at] > run.startIndex && !earlier.runs.some((other) => inOneBatch(other, run) && byStart(other, run) < 0);
    return runs.filter((run) => run.startIndex < allReleasedAt && messages.slice(0, place).some(holdsBack(run)));
  });
}

/** Of one key's messages: runs that followed a later message's under one epoch, with no reset to account for it. */
function goingBack(messages: Trace[], circumstances: Circumstances) {
  const runs = messages.flatMap(({ runs }, place) => runs.map((run) => ({ run, place })));
  const reached = new Map<number, number>();
  const wrong: Run[] = [];
  let replays = 0;
  for (const { run, place } of runs.filter(({ run }) => !run.redriven).sort((a, b) => byStart(a.run, b.run))) {
    if (place < (reached.get(run.epoch) ?? 0)) {
      if (replays < circumstances.replaysBefore(run)) replays++;
      else wrong.push(run);
      reached.delete(run.epoch);
    }
    // A batch that fails is tried again from its first message.
    if (run.batch === undefined || run.outcome === 'handled') reached.set(run.epoch, place);
  }
  return wrong;
}

/** Of one key's runs: pairs that were at work at once. */
function overlapping(runs: Run[]) {
  const pairs: [Run, Run][] = [];
  let open: Run[] = [];
  for (const run of runs) {
    open = open.filter(({ endIndex = -1 }) => endIndex > run.startIndex);
    for (const other of open) if (!inOneBatch(other, run)) pairs.push([other, run]);
    open.push(run);
  }
  return pairs;
}

/** Of one key's runs: those that began after one with a higher epoch. */
function stale(runs: Run[]) {
  let newest = 0;
  return runs.filter(({ epoch }) => epoch < (newest = Math.max(newest, epoch)));
}

const epochsTellApart = ([a, b]: [Run, Run]) => a.epoch !== b.epoch;
const wasToldToAbort = ([{ signal }, successor]: [Run, Run]) => signal && signal.index < successor.startIndex;
const placeOf = ({ queue, offset }: Run) => `${queue} ${offset}`;
const placesOf = ({ runs }: Trace) => new Set(runs.filter(({ redriven }) => !redriven).map(placeOf));

/** Whether it came again after a success, more often than the resets and faults account for. */
function isRepeatedNeedlessly(message: Trace, circumstances: Circumstances) {
  const handled = successes(message).filter(({ signal }) => !signal);
  return message.runs.some((run) => {
    const replays = circumstances.replaysBefore(run);
    // A reset keeps the pending retries, so a message can then come from its queue and as a retry.
    const before = handled.filter(
      (other) => byStart(other, run) < 0 && (replays === 0 || placeOf(other) === placeOf(run)),
    );
    return before.length > replays && !circumstances.wasHarsh(message.atMs, run.atMs);
  });
}

export function checkHistory(events: readonly Event[]) {
  const { messages: byId, runs } = trace(events);
  const circumstances = new Circumstances(events);
  const messages = [...byId.values()];
  const keys = groupBy(
    messages.filter(({ key }) => key),
    ({ key }) => key!,
  );
  const runsByKey = keys.map((key) => key.flatMap(({ runs }) => runs).sort(byStart));
  const overlaps = runsByKey.flatMap(overlapping);
  const confirmed = messages.filter(({ answer }) => answer?.type === 'confirmed');
  const owed = confirmed.filter((message) => message.fate !== 'dead' && circumstances.waivedAt(message) === Infinity);
  const replay = circumstances.resets.findLast(({ to, succeeded }) => to === 'earliest' && succeeded)?.index ?? -1;
  const outOfOrder = keys.flatMap((key) => [...overtaking(key, circumstances), ...goingBack(key, circumstances)]);
  const marks = {
    failedSends: messages.filter(({ answer }) => answer?.type === 'failed'),
    unansweredSends: messages.filter(({ answer }) => !answer),
    duplicates: messages.filter((message) => successes(message).length > 1),
    interrupted: runs.filter(({ outcome }) => outcome !== 'handled' && outcome !== 'threw'),
    fencedOverlaps: overlaps.filter(epochsTellApart),
    staleStarts: runsByKey.flatMap(stale),
  };
  return {
    confirmed: confirmed.length,
    /** No fault excuses any of these. */
    broken: {
      lost: owed.filter((message) => successes(message).length === 0),
      notReplayed: owed.filter((message) => successes(message).at(-1)?.startIndex < replay),
      neverSent: runs.filter(({ id }) => !byId.has(id)),
      filteredOut: runs
        .filter(({ id, filter }) => filter && !filter.includes(byId.get(id)?.tag))
        .filter((run) => !circumstances.isRetryOfDroppedFilter(run)),
      deadWithoutFailing: messages.filter(
        ({ fate, runs }) => fate && runs.every(({ outcome, signal }) => outcome === 'handled' && !signal),
      ),
      outOfOrder: [...new Set(outOfOrder)],
      overlaps: overlaps.filter((pair) => !epochsTellApart(pair)),
      keyedAndStoredTwice: keys.flat().filter((message) => placesOf(message).size > 1),
    },
    /** Some faults excuse some of these. */
    marks,
    /** What the history's own faults do not excuse. It needs every fault and signal noted, and no process frozen. */
    unexcused: {
      failedSends: marks.failedSends.filter(({ atMs, answer }) => !circumstances.wasHarsh(atMs, answer!.atMs)),
      unansweredSends: marks.unansweredSends.filter(({ atMs }) => !circumstances.wasHarsh(atMs, Infinity)),
      duplicates: messages.filter((message) => isRepeatedNeedlessly(message, circumstances)),
      aborts: runs.filter((run) => run.signal && !circumstances.explainsAbort(run)),
      abandoned: runs.filter(
        ({ atMs, endedAtMs, outcome, signal }) =>
          outcome === 'died' && !signal && !circumstances.wasHarsh(atMs, endedAtMs!),
      ),
      unwarnedOverlaps: marks.fencedOverlaps.filter((pair) => !wasToldToAbort(pair)),
      staleStarts: marks.staleStarts,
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
