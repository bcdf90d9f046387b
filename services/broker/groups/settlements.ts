import { HoldMQError, quote } from '../../protocol/errors';
import type {
  Ack,
  DeadLetterMessageRequest,
  Extension,
  Nack,
  PendingRetry,
  SettleRequest,
} from '../../protocol/generated/wire';
import { LIMITS } from '../../protocol/limits';
import { RETRY_QUEUE_ID } from '../../protocol/names';
import { retryDelayMs } from '../../protocol/specs';
import type { Caller } from '../../runtime/security/caller';
import type { BrokerContext } from '../broker-context';
import { overLimit } from '../refusals';
import type { Cursor } from '../store/store';
import { leaseLost, type Claimant, type Lease } from './lease';
import type { LeaseService } from './lease-service';
import { pendingRetry } from './pending-retry';
import { namesIn, readCursorToken, requireConsumer, stampOf, type Names } from './tokens';

/** An owner that is not told of an outside ack only handles the message once more. */
const MAX_OFFSETS_NOTICED_PER_ACK = 65_536;

/** Where a settlement came from: a consumer's stream, or a caller alone. */
type Origin = Claimant | { readonly caller: Caller };

const isOwner = (lease: Lease, origin: Origin): boolean => lease.owner?.claimant === origin;

/** Cutting a text can split a surrogate pair, which no strict protobuf parser would take. */
const shortened = (error: string): string => Buffer.from(error.slice(0, LIMITS.errorCharacters)).toString();

function checkOffset({ queue }: Cursor, offset: number): void {
  if (offset < queue.maxOffset) return;
  const problem = `The queue has no offset ${offset}; its next message will get ${queue.maxOffset}.`;
  throw new HoldMQError('MESSAGE_NOT_FOUND', problem, 'Give the offset of a message that was pulled.');
}

function checkRanges(ranges: readonly number[]): void {
  if (ranges.length % 2 === 0 && ranges.every((end, at) => at % 2 === 0 || ranges[at - 1]! <= end)) return;
  const remedy = 'Give pairs: the first offset of a range, and the one after its last.';
  throw new HoldMQError('INVALID_ARGUMENT', 'The ranges of the ack are not pairs of rising offsets.', remedy);
}

/** Acks, nacks and what follows from them. The caller waits for the store's sync before it answers. */
export class Settlements {
  constructor(
    private readonly context: BrokerContext,
    private readonly leases: LeaseService,
  ) {}

  /** An ack is a fact, so it needs no lease. */
  ack({ cursorToken, ranges, unhurried }: Ack, origin: Origin): void {
    const { cursor, reach } = this.#cursorOf(cursorToken, origin.caller);
    checkRanges(ranges);
    // What lies beyond the reach of the token's run is not what its holder saw there.
    const seen = ranges.map((offset) => Math.min(offset, reach));
    const lease = this.leases.on(cursor);
    const news = lease && !isOwner(lease, origin) ? inFlightWithin(lease, seen) : [];
    this.context.store.groups.ack(cursor, seen, unhurried);
    for (const offset of news) lease!.notify({ kind: 'NOTICE_KIND_SETTLED', offset });
  }

  /** Resolves with the retry that the owner is to make, unless the message has left the queue. */
  async nack(nack: Nack, origin: Origin): Promise<PendingRetry | undefined> {
    const lease = this.leases.find(nack.leaseToken, origin.caller);
    const { offset, delayMs = 0 } = nack;
    checkOffset(lease.cursor, offset);
    if (delayMs > LIMITS.delayMs) throw overLimit('The delay in milliseconds', delayMs, LIMITS.delayMs);
    const retry = await lease.inTurn(() => this.#fail(lease, nack));
    if (isOwner(lease, origin)) return retry;
    if (retry) lease.notify({ kind: 'NOTICE_KIND_RETRY', offset, attempts: retry.attempts, durationMs: retry.waitMs });
    else lease.notify({ kind: 'NOTICE_KIND_SETTLED', offset });
    return retry;
  }

  /** A settlement from outside the owner's stream. */
  async settle({ ack, nack, extension }: SettleRequest, caller: Caller): Promise<void> {
    requireConsumer(caller, namesIn(ack?.cursorToken ?? nack?.leaseToken ?? extension?.leaseToken ?? ''));
    if ([ack, nack, extension].filter(Boolean).length !== 1) {
      throw new HoldMQError('INVALID_ARGUMENT', 'The request is not one settlement.', 'Set ack, nack or extension.');
    }
    if (ack) this.ack(ack, { caller });
    if (nack) await this.nack(nack, { caller });
    if (extension) this.#extend(extension, caller);
  }

  /** An operator sets a stuck message aside, for every instance that has not acknowledged it. */
  async setAside({ group: groupName, topic: topicName, queueId, offset }: DeadLetterMessageRequest): Promise<void> {
    const { catalog, store } = this.context;
    const { group, topic } = catalog.subscribed(groupName, topicName);
    if (queueId !== RETRY_QUEUE_ID) catalog.checkQueueId(topic, queueId);
    const cursors = store.groups
      .cursorsOf(group.id)
      .filter((cursor) => cursor.topicId === topic.id && cursor.queueId === queueId && !cursor.isAcked(offset));
    if (cursors.length === 0) {
      const problem = `Group ${quote(group.name)} is already done with offset ${offset} of that queue.`;
      throw new HoldMQError('MESSAGE_NOT_FOUND', problem, `See what is stuck: holdmq group progress ${group.name}`);
    }
    for (const cursor of cursors) {
      checkOffset(cursor, offset);
      const lastError = cursor.failures.get(offset)?.lastError ?? 'Set aside by an operator.';
      await this.#deadLetter(cursor, { group: group.name, topic: topic.name }, offset, { lastError });
      this.leases.on(cursor)?.notify({ kind: 'NOTICE_KIND_SETTLED', offset });
    }
  }

  #cursorOf(token: string, caller: Caller): { cursor: Cursor; reach: number } {
    const { store } = this.context;
    const { queueId, instance, stamp, runId, ...names } = readCursorToken(token, caller);
    const [group, topic] = [store.specs.group(names.group), store.specs.topic(names.topic)];
    if (
      group &&
      topic &&
      queueId >= RETRY_QUEUE_ID &&
      queueId < topic.queues &&
      group.broadcast === (instance !== '')
    ) {
      const cursor = store.groups.cursor({ groupId: group.id, topicId: topic.id, queueId, instance });
      const reach = cursor && stampOf(cursor) === stamp ? store.reach(cursor.queue, runId) : undefined;
      if (cursor && reach !== undefined) return { cursor, reach };
    }
    const problem = `The position of group ${quote(names.group)} on that queue has been reset or removed since.`;
    throw new HoldMQError('CURSOR_RESET', problem, 'Drop the message; it comes again if it is still wanted.');
  }

  async #fail({ cursor, terms }: Lease, nack: Nack): Promise<PendingRetry | undefined> {
    const { catalog, clock, store, traffic } = this.context;
    const { offset } = nack;
    if (cursor.retired) throw leaseLost();
    if (cursor.isAcked(offset)) return undefined;
    const { retry: policy, broadcast } = catalog.group(terms.group);
    // A broadcast group has no retry queue: it would go to one instance, not to the one that failed.
    const inPlace = nack.inPlace || broadcast;
    const known = cursor.failures.get(offset);
    const attempts = Math.max(1, nack.attempt, known?.attempts ?? 0);
    const lastError = shortened(nack.error);

    if (nack.deadLetter || attempts >= policy!.maxAttempts) {
      await this.#deadLetter(cursor, terms, offset, { attempts, lastError });
      return undefined;
    }
    const nowMs = clock.nowMs();
    if (inPlace && known?.attempts === attempts) return pendingRetry(offset, known, nowMs);
    const failure = { attempts, lastError, dueAtMs: nowMs + (nack.delayMs ?? retryDelayMs(policy!, attempts)) };
    if (inPlace) store.groups.failInPlace(cursor, offset, failure);
    else if (!(await store.groups.retry(cursor, offset, failure))) return undefined;
    traffic.ofReader(terms.topic, terms.group).retries++;
    return inPlace ? pendingRetry(offset, failure, nowMs) : undefined;
  }

  async #deadLetter(
    cursor: Cursor,
    { group, topic }: Names,
    offset: number,
    failure: { attempts?: number; lastError: string },
  ): Promise<void> {
    const { store, traffic } = this.context;
    if (await store.groups.deadLetter(cursor, offset, failure)) traffic.ofReader(topic, group).deadLetters++;
  }

  #extend({ leaseToken, offset, durationMs }: Extension, caller: Caller): void {
    const lease = this.leases.find(leaseToken, caller);
    checkOffset(lease.cursor, offset);
    if (lease.cursor.isAcked(offset)) {
      throw new HoldMQError('INVALID_HANDLE', 'The message has been settled already.', 'There is nothing to extend.');
    }
    if (!lease.owner) throw new HoldMQError('UNAVAILABLE', "The message's owner is not connected.", 'Try again.');
    lease.notify({ kind: 'NOTICE_KIND_EXTENDED', offset, durationMs });
  }
}

/** The offsets in `ranges` that the lease's owner has pulled and nobody has settled. */
function inFlightWithin({ cursor, pulledTo }: Lease, ranges: readonly number[]): number[] {
  const offsets: number[] = [];
  let budget = MAX_OFFSETS_NOTICED_PER_ACK;
  for (let at = 0; at < ranges.length; at += 2) {
    const end = Math.min(ranges[at + 1]!, pulledTo);
    for (let offset = Math.max(ranges[at]!, cursor.floor); offset < end && budget-- > 0; offset++) {
      if (!cursor.isAcked(offset)) offsets.push(offset);
    }
  }
  return offsets;
}
