import { HoldMQError, quote } from '../../protocol/errors';
import { sameFilter, type CompiledFilter } from '../../protocol/filter/filter';
import type { Filter } from '../../protocol/generated/wire';
import { LIMITS } from '../../protocol/limits';
import { decodeMessage } from '../../protocol/message-codec';
import { hashOfTag } from '../store/store';

/** A filter that no member uses still counts this long, so that a member's crash or restart skips nothing. */
export const UNUSED_FILTER_MS = 5 * 60_000;

/** One of the filters that a subscription's members have brought. */
export class SubscribedFilter {
  users = 0;
  readonly tagHashes: ReadonlySet<number> | undefined;

  constructor(
    readonly filter: Filter,
    readonly compiled: CompiledFilter,
    /** Monotonic. */
    public lastUsedAtMs: number,
  ) {
    this.tagHashes = compiled.tags && new Set(compiled.tags.map(hashOfTag));
  }
}

/** Whom a message is for, as one member sees it. */
export type Audience = 'member' | 'others' | 'nobody';

/** The filters of one subscription. A message is passed over for good only if none of them wants it. */
export class FilterSet {
  #all: readonly SubscribedFilter[];

  constructor(
    filters: readonly Filter[],
    nowMs: number,
    private readonly compile: (filter: Filter) => CompiledFilter,
    /** Logs the set that is about to be in force. If it throws, nothing changes. */
    private readonly onChange: (filters: Filter[]) => void,
  ) {
    this.#all = filters.map((filter) => new SubscribedFilter(filter, compile(filter), nowMs));
  }

  get all(): readonly SubscribedFilter[] {
    return this.#all;
  }

  /** Whether the index tells, but for colliding hashes, which messages a member gets. */
  get indexDecides(): boolean {
    const { compiled } = this.#all[0]!;
    return this.#all.length === 1 && (compiled.matchesAll || compiled.tags !== undefined);
  }

  /** When `dropUnused` will next have something to do. */
  get nextExpiryMs(): number {
    if (this.#all.every(({ users }) => users === 0)) return Infinity;
    return UNUSED_FILTER_MS + Math.min(...this.#all.map((each) => (each.users > 0 ? Infinity : each.lastUsedAtMs)));
  }

  hasRoomFor(filter: Filter): boolean {
    return this.#all.length < LIMITS.filtersPerSubscription || this.#find(filter) !== undefined;
  }

  /** Adds the filter if it is new, and counts it as used at this moment. */
  touch(filter: Filter, nowMs: number): SubscribedFilter {
    let subscribed = this.#find(filter);
    if (!subscribed) {
      subscribed = new SubscribedFilter(filter, this.compile(filter), nowMs);
      this.#replace([...this.#all, subscribed]);
    }
    subscribed.lastUsedAtMs = nowMs;
    return subscribed;
  }

  /** Drops the filters that have long had no user. The caller has one that is in use, or is about to bring one. */
  dropUnused(nowMs: number, except?: Filter): void {
    const kept = this.#all.filter(
      ({ filter, users, lastUsedAtMs }) =>
        users > 0 || nowMs < lastUsedAtMs + UNUSED_FILTER_MS || (except && sameFilter(filter, except)),
    );
    if (kept.length < this.#all.length) this.#replace(kept);
  }

  /** For a broadcast instance, which has only its one member's filter. */
  keepOnly(subscribed: SubscribedFilter): void {
    if (this.#all.length > 1) this.#replace([subscribed]);
  }

  /** False if the index alone shows that no filter wants a message with this tag. */
  mayWant(tagHash: number): boolean {
    for (const { tagHashes } of this.#all) if (tagHashes?.has(tagHash) !== false) return true;
    return false;
  }

  audienceOf(bytes: Buffer, own: SubscribedFilter): Audience {
    if (own.compiled.matchesAll) return 'member';
    const message = decodeMessage(bytes);
    if (own.compiled.matches(message)) return 'member';
    return this.#all.some((other) => other !== own && other.compiled.matches(message)) ? 'others' : 'nobody';
  }

  #find(filter: Filter): SubscribedFilter | undefined {
    return this.#all.find((subscribed) => sameFilter(subscribed.filter, filter));
  }

  #replace(all: readonly SubscribedFilter[]): void {
    this.onChange(all.map(({ filter }) => filter));
    this.#all = all;
  }
}

export const tooManyFilters = (group: string, topic: string): HoldMQError =>
  new HoldMQError(
    'SUBSCRIPTION_MISMATCH',
    `Group ${quote(group)} already reads ${quote(topic)} with ${LIMITS.filtersPerSubscription} other filters, which is the limit.`,
    'A filter makes room five minutes after its last member has left. To read with many filters, use several groups.',
  );
