import type { Overview } from '../overview';

const KEPT_MS = 10 * 60_000;
/** A rate over less than this is mostly noise. */
const SHORTEST_STEP_MS = 1000;
/** Across a longer pause, as when the tab was hidden, nothing is known of the rate. */
const LONGEST_STEP_MS = 30_000;

export interface Rates {
  readonly in: number;
  readonly out: number;
}

export interface Sample {
  readonly atMs: number;
  /** Messages a second, by topic. Absent where it is not known. */
  readonly rates?: ReadonlyMap<string, Rates>;
  readonly lags: ReadonlyMap<string, number | null>;
}

/** The cluster now, and as this page has seen it in the last minutes. */
export interface Live extends Overview {
  readonly history: readonly Sample[];
  /** What the last sample was taken from. */
  readonly sampled: Overview;
}

/** Counters start again with a broker, and are unknown while one does not answer. */
const countersOf = ({ brokers }: Overview): string => brokers.map(({ report }) => report?.startedAtMs).join();

function ratesBetween(before: Overview, after: Overview, elapsedMs: number): Sample['rates'] {
  if (elapsedMs > LONGEST_STEP_MS || countersOf(before) !== countersOf(after)) return undefined;
  if (after.provisional || after.topics.some(({ messagesIn }) => messagesIn === null)) return undefined;
  const earlier = new Map(before.topics.map((topic) => [topic.id, topic]));
  const perSecond = (now: number | null, then?: number | null): number =>
    (Math.max(0, (now ?? 0) - (then ?? 0)) * 1000) / elapsedMs;
  return new Map(
    after.topics.map(({ id, name, messagesIn, messagesOut }) => [
      name,
      {
        in: perSecond(messagesIn, earlier.get(id)?.messagesIn),
        out: perSecond(messagesOut, earlier.get(id)?.messagesOut),
      },
    ]),
  );
}

export function advance(before: Live | undefined, overview: Overview, atMs: number): Live {
  const history = before?.history.filter((sample) => atMs - sample.atMs < KEPT_MS) ?? [];
  const elapsedMs = atMs - (history.at(-1)?.atMs ?? -Infinity);
  if (before && elapsedMs < SHORTEST_STEP_MS) return { ...before, ...overview };
  const rates = before && ratesBetween(before.sampled, overview, elapsedMs);
  const lags = new Map(overview.groups.map(({ name, lag }) => [name, lag]));
  return { ...overview, sampled: overview, history: [...history, { atMs, rates, lags }] };
}

/** Of one topic, or of all. */
export function rateOf(sample: Sample | undefined, direction: keyof Rates, topic?: string): number | null {
  if (!sample?.rates) return null;
  if (topic !== undefined) return sample.rates.get(topic)?.[direction] ?? null;
  return [...sample.rates.values()].reduce((total, rates) => total + rates[direction], 0);
}
