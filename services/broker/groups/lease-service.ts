import { HoldMQError, quote } from '../../protocol/errors';
import type { Acquire, BroadcastInstance, GroupSpec, Release } from '../../protocol/generated/wire';
import { LIMITS } from '../../protocol/limits';
import { checkName, RETRY_QUEUE_ID } from '../../protocol/names';
import { TIMING } from '../../protocol/timing';
import type { Caller } from '../../runtime/security/caller';
import type { BrokerContext } from '../broker-context';
import { busy, overLimit, requestIdInUse, stopping } from '../refusals';
import type { Cursor } from '../store/store';
import { checkFilterInForce, Lease, leaseLost, type Claim, type Claimant } from './lease';
import { pendingRetry } from './pending-retry';
import { cursorToken, leaseToken, namesIn, requireConsumer } from './tokens';

const MAX_LEASES = 500_000;
const MAX_CLAIMS_PER_STREAM = 100_000;

/** Gives each of a group's queues to one member at a time. */
export class LeaseService {
  /** The leases that can be used. */
  readonly #byToken = new Map<string, Lease>();
  /** These, and ended ones whose last nacks are still being stored. */
  readonly #byCursor = new Map<Cursor, Lease>();
  #stopped = false;

  /** The owners from before the restart get some time to come back. */
  constructor(private readonly context: BrokerContext) {
    for (const cursor of context.store.groups.leased()) {
      const { token, epoch, holder } = cursor.lease!;
      const lease = this.#add(new Lease(cursor, { ...namesIn(token), token, epoch, holder }));
      lease.inheritedReach = cursor.queue.maxOffset;
      this.#expireAfter(lease, TIMING.reclaimAfterRestartMs);
    }
  }

  get count(): number {
    return this.#byToken.size;
  }

  on(cursor: Cursor): Lease | undefined {
    return this.#byCursor.get(cursor);
  }

  /** Throws `LEASE_LOST` if it has ended. */
  find(token: string, caller: Caller): Lease {
    const lease = this.#lookUp(token, caller);
    if (!lease) throw leaseLost();
    return lease;
  }

  /** Throws, or answers through the claimant. */
  acquire(request: Acquire, claimant: Claimant): void {
    const { requestId, memberId } = request;
    const held = request.leaseToken === '' ? undefined : this.find(request.leaseToken, claimant.caller);
    if (!held) requireConsumer(claimant.caller, request);
    if (this.#stopped) throw stopping();
    if (memberId.length > LIMITS.nameCharacters) {
      throw overLimit('The length of the member id', memberId.length, LIMITS.nameCharacters);
    }
    if (claimant.claims.has(requestId)) throw requestIdInUse(requestId);
    if (claimant.claims.size >= MAX_CLAIMS_PER_STREAM) throw busy(`The stream has ${MAX_CLAIMS_PER_STREAM} leases.`);

    const claim: Claim = { request, claimant, filter: this.context.filters.compile(request.filter) };
    claimant.claims.set(requestId, claim);
    if (held) this.#reclaim(held, claim);
    else this.#pursue(claim);
  }

  /** Releasing what is not held succeeds, so that a release can be repeated. */
  async release({ leaseToken, acquireRequestId }: Release, claimant: Claimant): Promise<void> {
    const claim = leaseToken === '' ? claimant.claims.get(acquireRequestId) : undefined;
    const lease = leaseToken === '' ? claim?.lease : this.#lookUp(leaseToken, claimant.caller);
    if (lease) await this.#end(lease);
    else if (claim) this.#forget(claim);
  }

  /** The stream has closed. Its leases can be reclaimed for a moment. */
  abandon(claimant: Claimant): void {
    for (const claim of claimant.claims.values()) {
      const { lease, announced } = claim;
      this.#forget(claim);
      if (lease) this.#expireAfter(lease, announced ? TIMING.reclaimAfterCloseMs : 0);
    }
  }

  /** The stream has fallen silent. */
  evict({ claims }: Claimant): void {
    for (const claim of claims.values()) {
      if (claim.lease) this.#revoke(claim.lease);
      else this.#refuse(claim, leaseLost());
    }
  }

  onSpecsChanged(): void {
    // On a restored volume, an old lease's owner believes in acknowledgements that are no longer there.
    const restored = this.context.catalog.brokerState === 'BROKER_STATE_QUARANTINED';
    for (const lease of this.#byToken.values()) {
      if (lease.cursor.retired || (restored && lease.inheritedReach !== undefined)) this.#revoke(lease);
      else this.#reconsiderWaiting(lease);
    }
  }

  /** Grants nothing more, and leaves the leases in the store for their owners to reclaim. */
  stop(): void {
    this.#stopped = true;
    for (const lease of this.#byCursor.values()) {
      lease.expiry?.cancel();
      this.#reconsiderWaiting(lease);
    }
  }

  #lookUp(token: string, caller: Caller): Lease | undefined {
    const lease = this.#byToken.get(token);
    requireConsumer(caller, lease?.terms ?? namesIn(token));
    return lease;
  }

  #add(lease: Lease): Lease {
    this.#byToken.set(lease.terms.token, lease);
    this.#byCursor.set(lease.cursor, lease);
    return lease;
  }

  #isOpen(claim: Claim): boolean {
    return claim.claimant.claims.get(claim.request.requestId) === claim;
  }

  /** Grants the claim, lines it up behind the present lease, or refuses it. */
  #pursue(claim: Claim): void {
    const attempt = (): void => {
      if (!this.#isOpen(claim)) return;
      if (this.#stopped) throw stopping();
      if (this.#byCursor.size >= MAX_LEASES) throw busy(`The broker has ${MAX_LEASES} leases.`);
      const cursor = this.#cursorFor(claim.request);
      claim.behind = this.#byCursor.get(cursor);
      if (claim.behind) claim.behind.waiting.add(claim);
      else this.#grant(cursor, claim);
    };
    this.context.catalog.patiently(attempt).catch((thrown: unknown) => this.#refuse(claim, thrown));
  }

  #reconsiderWaiting({ waiting }: Lease): void {
    if (waiting.size === 0) return;
    const claims = [...waiting];
    waiting.clear();
    for (const claim of claims) this.#pursue(claim);
  }

  #cursorFor(request: Acquire): Cursor {
    const { catalog, store } = this.context;
    const subscribed = catalog.subscribed(request.group, request.topic);
    const { group, topic } = subscribed;
    const { queueId } = request;
    if (queueId !== RETRY_QUEUE_ID || group.broadcast) catalog.checkQueueId(topic, queueId);
    checkFilterInForce(subscribed, request.filter);
    const key = { groupId: group.id, topicId: topic.id, queueId, instance: instanceOf(group, request) };
    return store.groups.cursor(key, request.instance ? this.#startOf(request.instance, key) : undefined)!;
  }

  /** An offset from another topic of this name, or from beyond what this volume kept, would skip new messages. */
  #startOf({ startOffset, topicId, runId }: BroadcastInstance, key: { topicId: string; queueId: number }): number {
    const { store } = this.context;
    if (topicId !== '' && topicId !== key.topicId) return 0;
    if (runId === '') return startOffset;
    return Math.min(startOffset, store.reach(store.queue(key.topicId, key.queueId), runId) ?? 0);
  }

  #grant(cursor: Cursor, claim: Claim): void {
    const { random, store } = this.context;
    const { group, topic, memberId: holder, instance } = claim.request;
    const token = leaseToken(claim.request, random.id());
    const { epoch, missed } = store.groups.grant(cursor, { holder, token, durable: instance?.durable ?? false });
    const lease = this.#add(new Lease(cursor, { group, topic, token, epoch, holder }));
    [lease.owner, claim.lease] = [claim, lease];
    // An epoch that a crash could take back would be given twice.
    store.synced().then(
      () => lease.owner === claim && this.#announce(lease, claim, missed),
      (thrown: unknown) => this.#refuse(claim, thrown),
    );
  }

  #reclaim(lease: Lease, claim: Claim): void {
    const { nextOffset } = claim.request;
    const { cursor, inheritedReach = cursor.queue.maxOffset } = lease;
    if (nextOffset > Math.max(inheritedReach, lease.pulledTo, cursor.floor)) {
      // The member has read messages that this volume does not have.
      this.#refuse(claim, leaseLost());
      return this.#revoke(lease);
    }
    if (lease.owner) this.#forget(lease.owner);
    lease.expiry?.cancel();
    lease.pulledTo = Math.max(nextOffset, cursor.floor);
    [lease.owner, claim.lease] = [claim, lease];
    this.#announce(lease, claim, 0);
  }

  #announce({ cursor, terms }: Lease, claim: Claim, missed: number): void {
    const { clock, store } = this.context;
    claim.announced = true;
    claim.claimant.grant({
      requestId: claim.request.requestId,
      leaseToken: terms.token,
      cursorToken: cursorToken(terms, cursor, store.runId),
      epoch: terms.epoch,
      floor: cursor.floor,
      retries: [...cursor.failures].map(([offset, failure]) => pendingRetry(offset, failure, clock.nowMs())),
      missed,
    });
  }

  #refuse(claim: Claim, thrown: unknown): void {
    if (!this.#isOpen(claim)) return;
    this.#forget(claim);
    claim.claimant.refuse(claim.request.requestId, thrown);
  }

  /** Parts a claim from its stream, and from the lease that it has or waits for. */
  #forget(claim: Claim): void {
    claim.claimant.claims.delete(claim.request.requestId);
    claim.behind?.waiting.delete(claim);
    if (!claim.lease) return;
    claim.lease.dropPull?.();
    claim.lease.owner = claim.lease = undefined;
  }

  #expireAfter(lease: Lease, delayMs: number): void {
    if (!this.#stopped) lease.expiry = this.context.clock.after(delayMs, () => this.#revoke(lease));
  }

  #revoke(lease: Lease): void {
    if (lease.owner && !lease.owner.announced) this.#refuse(lease.owner, leaseLost());
    lease.notify({ kind: 'NOTICE_KIND_REVOKED' });
    this.#end(lease).catch((err: unknown) => this.context.logger.error({ err }, 'The end of a lease was not stored'));
  }

  async #end(lease: Lease): Promise<void> {
    const { cursor } = lease;
    this.#byToken.delete(lease.terms.token);
    lease.expiry?.cancel();
    if (lease.owner) this.#forget(lease.owner);
    await lease.inTurn(() => {
      this.#byCursor.delete(cursor);
      try {
        if (!cursor.retired) this.context.store.groups.release(cursor);
      } finally {
        this.#reconsiderWaiting(lease);
      }
    });
  }
}

/** Empty unless the group broadcasts. */
function instanceOf(group: GroupSpec, { instance }: Acquire): string {
  if (group.broadcast === (instance !== null)) return instance ? checkName('instance', instance.name) : '';
  const problem = `Group ${quote(group.name)} ${group.broadcast ? 'broadcasts' : 'does not broadcast'}.`;
  throw new HoldMQError('CONFLICT', problem, group.broadcast ? 'Name an instance.' : 'Leave the instance out.');
}
