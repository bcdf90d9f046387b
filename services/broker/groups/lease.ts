import { HoldMQError, quote } from '../../protocol/errors';
import { describeFilter, sameFilter, type CompiledFilter } from '../../protocol/filter/filter';
import type { Acquire, Filter, GrantInput, NoticeInput } from '../../protocol/generated/wire';
import type { Timer } from '../../runtime/clock';
import type { Caller } from '../../runtime/security/caller';
import type { Subscribed } from '../catalog';
import type { Cursor } from '../store/store';
import type { Names } from './tokens';

/** A consumer's stream, as its leases see it. */
export interface Claimant {
  readonly caller: Caller;
  /** Its claims, granted or not, by request id. `LeaseService` keeps this. */
  readonly claims: Map<number, Claim>;
  grant(grant: GrantInput): void;
  refuse(requestId: number, thrown: unknown): void;
  notify(notice: NoticeInput): void;
}

/** An `Acquire`, from its arrival until it is refused or withdrawn, or its lease is lost. */
export interface Claim {
  readonly request: Acquire;
  readonly claimant: Claimant;
  readonly filter: CompiledFilter;
  /** The lease whose end it waits for. */
  behind?: Lease;
  lease?: Lease;
  /** Whether the claimant has been told of its lease. */
  announced?: boolean;
}

export interface LeaseTerms extends Names {
  readonly token: string;
  readonly epoch: number;
  /** The member's id. */
  readonly holder: string;
}

/** One member's right to pull one queue for its group. */
export class Lease {
  /** Undefined while the lease waits to be reclaimed. */
  owner: Claim | undefined;
  /** Ends the lease unless it is reclaimed first. */
  expiry: Timer | undefined;
  /** The claims that come next, in the order of their arrival. */
  readonly waiting = new Set<Claim>();
  /** The owner has been given all that lies below this offset. */
  pulledTo: number;
  /** Drops its one open pull. */
  dropPull: (() => void) | undefined;
  /** For a lease from before this run of the broker: where its queue ended when the run began. */
  inheritedReach: number | undefined;
  #settling: Promise<unknown> = Promise.resolve();

  constructor(
    readonly cursor: Cursor,
    readonly terms: LeaseTerms,
  ) {
    this.pulledTo = cursor.floor;
  }

  /** Runs `step` after those before it. The queue changes hands only after the last one. */
  inTurn<T>(step: () => T | Promise<T>): Promise<T> {
    const result = this.#settling.then(step);
    // The failure goes to whoever asked for the step.
    this.#settling = result.catch(() => undefined);
    return result;
  }

  notify(notice: Omit<NoticeInput, 'leaseToken'>): void {
    if (this.owner?.announced) this.owner.claimant.notify({ leaseToken: this.terms.token, ...notice });
  }
}

export const leaseLost = (): HoldMQError =>
  new HoldMQError('LEASE_LOST', 'The lease on this queue has ended.', 'Drop its messages, and acquire it again.');

/** Members with different filters would acknowledge each other's messages unseen. */
export function checkFilterInForce({ group, topic, subscription }: Subscribed, filter: Filter | null): void {
  if (sameFilter(subscription.filter, filter)) return;
  const inForce = `Group ${quote(group.name)} reads ${describeFilter(subscription.filter)} of ${quote(topic.name)}`;
  const remedy = 'Its filter takes over when the last member with the other has left.';
  throw new HoldMQError('SUBSCRIPTION_MISMATCH', `${inForce}; this member wants ${describeFilter(filter)}.`, remedy);
}
