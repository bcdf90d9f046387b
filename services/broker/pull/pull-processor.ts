import { metrics } from '@opentelemetry/api';
import type { PullRequest, PullStatus } from '../../protocol/generated/wire';
import { LIMITS, MIB } from '../../protocol/limits';
import type { Caller } from '../../runtime/security/caller';
import type { BrokerContext } from '../broker-context';
import type { Lease } from '../groups/lease';
import type { LeaseService } from '../groups/lease-service';
import { busy, overLimit, stopping } from '../refusals';
import type { Queue, ReadResult } from '../store/store';
import { HoldService } from './hold-service';
import { Pull, type Puller, type PullSource } from './pull';
import { PullLane } from './pull-lane';
import { checkSource, sourceOfLease, sourceOfReader } from './pull-source';
import { answerBytes, gapsBetween, readQueue } from './read-queue';

const DEFAULT_MAX_MESSAGES = 32;
const DEFAULT_MAX_BYTES = MIB;
/** A held pull keeps its compiled filter, so one with a long filter counts as several. */
const FILTER_CHARACTERS_PER_PULL = 64;

/**
 * Takes a pull through its checks (permission, topic, queue, subscription, lease, offset), then back and forth between
 * reading and being held, until it has an answer.
 */
export class PullProcessor {
  readonly holds: HoldService;
  #openPulls = 0;
  #stopped = false;
  readonly #labels: { readonly broker: string };
  readonly #responseTime = metrics.getMeter('holdmq').createHistogram('holdmq.broker.pull_duration', {
    unit: 's',
    description: 'From the arrival of a pull to its answer, without the time that it was held',
  });
  readonly #holdTime = metrics.getMeter('holdmq').createHistogram('holdmq.broker.hold_duration', {
    unit: 's',
    description: 'How long an empty pull was held',
  });

  constructor(
    private readonly context: BrokerContext,
    private readonly leases: LeaseService,
  ) {
    this.holds = new HoldService((pull) => this.#proceed(pull), context.settings, context.clock);
    this.#labels = { broker: context.name };
  }

  /** A lane for a client that can take more answers while `hasRoom`. */
  lane(hasRoom: () => boolean): PullLane {
    return new PullLane((pull) => this.#read(pull), hasRoom, this.context.clock);
  }

  /** Throws, or answers through the puller, which may happen before this returns. */
  open(request: PullRequest, caller: Caller, puller: Puller): void {
    const lease = request.leaseToken === '' ? undefined : this.leases.find(request.leaseToken, caller);
    if (!lease) caller.require('consume', 'topic', request.topic);
    const source = lease && sourceOfLease(lease);
    lease?.dropPull?.();
    const pull = this.#admit(request, puller);
    puller.onPullOpened(pull);
    if (lease && source) return this.#beginLeased(pull, lease, source);
    this.context.catalog
      .patiently(() => pull.finished || this.#beginReader(pull, request))
      .catch((thrown: unknown) => this.#refuse(pull, thrown));
  }

  /** Forgets a pull, unanswered. */
  drop(pull: Pull): void {
    if (this.#finish(pull)) pull.puller.onPullDropped(pull);
  }

  /** Answers the held pulls, and takes no more. */
  stop(): void {
    this.#stopped = true;
    this.holds.wakeAll();
  }

  #admit({ requestId, offset, maxMessages, maxBytes, holdMs, filter }: PullRequest, puller: Puller): Pull {
    const { clock, settings } = this.context;
    if (this.#stopped) throw stopping();
    if (maxMessages > LIMITS.pullBatchSize) throw overLimit("The pull's batch size", maxMessages, LIMITS.pullBatchSize);
    if (holdMs > LIMITS.holdMs) throw overLimit('The hold time in milliseconds', holdMs, LIMITS.holdMs);
    if (this.#openPulls >= settings.maxOpenPulls)
      throw busy(`The broker has its limit of ${settings.maxOpenPulls} open pulls.`);
    const filterCharacters = filter ? Math.min(filter.tags.length + filter.sql.length, LIMITS.filterCharacters) : 0;
    const weight = 1 + Math.floor(filterCharacters / FILTER_CHARACTERS_PER_PULL);
    this.#openPulls += weight;
    const [count, size] = [maxMessages || DEFAULT_MAX_MESSAGES, maxBytes || DEFAULT_MAX_BYTES];
    return new Pull(puller, requestId, offset, count, size, holdMs, weight, clock.monotonicMs());
  }

  #beginLeased(pull: Pull, lease: Lease, source: PullSource): void {
    pull.source = source;
    lease.dropPull = () => this.drop(pull);
    if (pull.offset > source.queue.maxOffset) return this.#move(pull, lease.pulledTo);
    pull.offset = Math.max(pull.offset, lease.cursor.floor);
    this.#proceed(pull);
  }

  #beginReader(pull: Pull, request: PullRequest): void {
    const { queue } = (pull.source = sourceOfReader(request, this.context));
    const valid = Math.max(queue.minOffset, Math.min(pull.offset, this.#reachOf(queue, request.runId)));
    if (valid === pull.offset) this.#proceed(pull);
    else this.#move(pull, valid);
  }

  /** Offsets beyond this were not read from this volume, and would skip messages that it has taken since. */
  #reachOf(queue: Queue, runId: string): number {
    return runId === '' ? queue.maxOffset : (this.context.store.reach(queue, runId) ?? 0);
  }

  /** Lines the pull up to read, or else parks or answers it. Nothing comes between seeing the end and parking. */
  #proceed(pull: Pull): void {
    const source = pull.source!;
    try {
      checkSource(source, this.context);
    } catch (thrown) {
      return this.#refuse(pull, thrown);
    }
    if (pull.offset < source.queue.maxOffset) pull.puller.lane.add(pull);
    else if (this.#mayHold(pull)) this.holds.park(pull, source.queue);
    else this.#answerEmpty(pull);
  }

  #mayHold(pull: Pull): boolean {
    return pull.holdMs > 0 && !this.#stopped;
  }

  async #read(pull: Pull): Promise<void> {
    const source = pull.source!;
    try {
      const read = await readQueue(this.context.store, pull, source);
      if (pull.finished) return;
      checkSource(source, this.context);
      if (source.lease) this.#passOver(source.lease, pull.offset, read);
      if (read.missed > 0) return this.#move(pull, read.nextOffset);
      pull.offset = read.nextOffset;
      if (read.count > 0) return this.#answer(pull, 'PULL_STATUS_FOUND', read);
      pull.advanced = true;
      if (!this.#mayHold(pull)) return this.#answerEmpty(pull);
      this.holds.startDeadline(pull);
      this.#proceed(pull);
    } catch (thrown) {
      this.#refuse(pull, thrown);
    }
  }

  /** What a group's filter excludes, or what is gone, counts as acknowledged. */
  #passOver(lease: Lease, from: number, { runs, count, nextOffset, filteredOut, missed }: ReadResult): void {
    const { store, traffic } = this.context;
    if (filteredOut + missed > 0) store.groups.ack(lease.cursor, gapsBetween(runs, from, nextOffset));
    lease.pulledTo = Math.max(lease.pulledTo, nextOffset);
    const tally = traffic.ofFilter(lease.cursor, lease.owner!.request.filter);
    tally.matched += count;
    tally.filteredOut += filteredOut;
  }

  #move(pull: Pull, offset: number): void {
    pull.offset = offset;
    this.#answer(pull, 'PULL_STATUS_OFFSET_MOVED');
  }

  #answerEmpty(pull: Pull): void {
    this.#answer(pull, pull.advanced ? 'PULL_STATUS_NO_MATCHED_MESSAGE' : 'PULL_STATUS_NO_NEW_MESSAGE');
  }

  #answer(pull: Pull, status: PullStatus, read?: ReadResult): void {
    const { requestId, offset: nextOffset, puller } = pull;
    const { minOffset, maxOffset } = pull.source!.queue;
    const { runId } = this.context.store;
    this.#finish(pull);
    this.#count(pull, read);
    puller.onPullAnswered(
      pull,
      { requestId, status, runs: read?.runs, nextOffset, minOffset, maxOffset, runId },
      answerBytes(read),
    );
  }

  #count({ source, arrivedAtMs, heldMs }: Pull, read: ReadResult | undefined): void {
    const { clock, traffic } = this.context;
    const counts = traffic.ofReader(source!.topic, source!.lease?.terms.group ?? '');
    counts.pulls++;
    counts.emptyPulls += read ? 0 : 1;
    counts.messages += read?.count ?? 0;
    counts.bytes += read?.bytes ?? 0;
    this.#responseTime.record(Math.max(0, clock.monotonicMs() - arrivedAtMs - heldMs) / 1000, this.#labels);
    if (heldMs > 0) this.#holdTime.record(heldMs / 1000, this.#labels);
  }

  #refuse(pull: Pull, thrown: unknown): void {
    if (this.#finish(pull)) pull.puller.onPullRefused(pull, thrown);
  }

  /** False if it was finished before. */
  #finish(pull: Pull): boolean {
    if (pull.finished) return false;
    pull.finished = true;
    this.#openPulls -= pull.weight;
    pull.deadline?.cancel();
    if (!this.holds.unpark(pull)) pull.list?.remove(pull);
    if (pull.source?.lease) pull.source.lease.dropPull = undefined;
    return true;
  }
}
