import type {
  ConsumeRequest,
  GrantInput,
  NoticeInput,
  OutcomeInput,
  PendingRetry,
  PullRequest,
  PullResponseInput,
} from '../protocol/generated/wire';
import { TIMING } from '../protocol/timing';
import type { Timer } from '../runtime/clock';
import type { ServerStream, StreamListener } from '../runtime/rpc/handlers';
import type { Caller } from '../runtime/security/caller';
import type { BrokerContext } from './broker-context';
import type { Claim, Claimant } from './groups/lease';
import type { LeaseService } from './groups/lease-service';
import type { Settlements } from './groups/settlements';
import { Outbox } from './outbox';
import type { Pull, Puller } from './pull/pull';
import type { PullLane } from './pull/pull-lane';
import type { PullProcessor } from './pull/pull-processor';
import { busy, refusalBytes, refusalFor, requestIdInUse } from './refusals';

/** Acks, nacks and releases that wait for the disk. */
const MAX_UNSYNCED_REQUESTS = 100_000;
/** A broker that was itself frozen must read what has arrived before it judges a peer silent. */
const LAST_WORD_MS = 250;

const OUTCOME_BYTES = 48;
const NOTICE_BYTES = 384;
const GRANT_BYTES = 1024;

interface Answers {
  readonly grants: GrantInput[];
  readonly pulls: PullResponseInput[];
  readonly outcomes: OutcomeInput[];
  readonly notices: NoticeInput[];
  pong?: number;
  goingAway?: boolean;
}

export interface ConsumeServices {
  readonly leases: LeaseService;
  readonly settlements: Settlements;
  readonly pulls: PullProcessor;
}

/** One `Consume` stream. A request that fails is refused alone, and the stream goes on. */
export class ConsumeSession implements StreamListener<ConsumeRequest>, Claimant, Puller {
  readonly caller: Caller;
  readonly claims = new Map<number, Claim>();
  readonly lane: PullLane;
  readonly #pulls = new Map<number, Pull>();
  readonly #outbox: Outbox<Answers>;
  #unsynced = 0;
  #halfClosed = false;
  #heardAtMs = 0;
  #silence: Timer | undefined;

  constructor(
    private readonly stream: ServerStream<Answers>,
    private readonly services: ConsumeServices,
    private readonly context: BrokerContext,
    private readonly onClosed: () => void,
  ) {
    this.caller = stream.caller;
    this.lane = services.pulls.lane(() => !stream.congested);
    this.#outbox = new Outbox(stream, () => ({ grants: [], pulls: [], outcomes: [], notices: [] }), context.outboxes);
  }

  onFrame({ acks, acquires, nacks, releases, pulls, ping, cancelledPulls }: ConsumeRequest): void {
    const { leases, settlements } = this.services;
    this.#heardAtMs = this.context.clock.monotonicMs();
    for (const ack of acks) void this.#store(ack.requestId, () => settlements.ack(ack, this));
    for (const acquire of acquires) this.#attempt(acquire.requestId, () => leases.acquire(acquire, this));
    for (const nack of nacks) void this.#store(nack.requestId, () => settlements.nack(nack, this));
    for (const release of releases) void this.#store(release.requestId, () => leases.release(release, this));
    for (const pull of pulls) this.#attempt(pull.requestId, () => this.#pull(pull));
    if (ping !== 0) this.#outbox.frameFor(OUTCOME_BYTES).pong = ping;
    for (const requestId of cancelledPulls) this.#cancel(requestId);
    if (!this.#silence && this.claims.size > 0) this.#watchSilence(TIMING.silenceMs);
  }

  onHalfClose(): void {
    this.#halfClosed = true;
    this.#endIfDone();
  }

  onDrain(): void {
    this.#outbox.onDrain();
    this.lane.resume();
  }

  onClose(): void {
    this.#silence?.cancel();
    this.services.leases.abandon(this);
    for (const requestId of this.#pulls.keys()) this.#cancel(requestId);
    this.onClosed();
  }

  /** Tells the consumer that its leases will be kept for it. */
  announceStop(): void {
    this.#outbox.frameFor(OUTCOME_BYTES).goingAway = true;
  }

  grant(grant: GrantInput): void {
    this.#outbox.frameFor(GRANT_BYTES + OUTCOME_BYTES * (grant.retries?.length ?? 0)).grants.push(grant);
  }

  notify(notice: NoticeInput): void {
    this.#outbox.frameFor(NOTICE_BYTES).notices.push(notice);
  }

  refuse(requestId: number, thrown: unknown): void {
    const error = refusalFor(thrown, this.context.logger);
    this.#outbox.frameFor(refusalBytes(error)).outcomes.push({ requestId, error });
  }

  onPullOpened(pull: Pull): void {
    this.#pulls.set(pull.requestId, pull);
  }

  onPullAnswered(pull: Pull, response: PullResponseInput, sizeBytes: number): void {
    this.#outbox.frameFor(sizeBytes).pulls.push(response);
    this.onPullDropped(pull);
  }

  onPullRefused(pull: Pull, thrown: unknown): void {
    this.refuse(pull.requestId, thrown);
    this.onPullDropped(pull);
  }

  onPullDropped(pull: Pull): void {
    this.#pulls.delete(pull.requestId);
    this.#endIfDone();
  }

  #pull(request: PullRequest): void {
    if (this.#pulls.has(request.requestId)) throw requestIdInUse(request.requestId);
    this.services.pulls.open(request, this.caller, this);
  }

  #cancel(requestId: number): void {
    const pull = this.#pulls.get(requestId);
    if (pull) this.services.pulls.drop(pull);
  }

  #attempt(requestId: number, step: () => void): void {
    try {
      step();
    } catch (thrown) {
      this.refuse(requestId, thrown);
    }
  }

  /** Makes a change at once, and answers when it is on disk. */
  async #store(requestId: number, change: () => void | Promise<PendingRetry | undefined | void>): Promise<void> {
    this.#unsynced++;
    try {
      if (this.#unsynced > MAX_UNSYNCED_REQUESTS)
        throw busy(`${MAX_UNSYNCED_REQUESTS} requests are waiting for the disk.`);
      const retry = (await change()) ?? undefined;
      await this.context.store.synced();
      this.#outbox.frameFor(OUTCOME_BYTES).outcomes.push({ requestId, retry });
    } catch (thrown) {
      this.refuse(requestId, thrown);
    }
    this.#unsynced--;
    this.#endIfDone();
  }

  /** One timer for each stretch of silence, not for each frame. */
  #watchSilence(delayMs: number, lastChance = false): void {
    const { clock, logger } = this.context;
    this.#silence = clock.after(delayMs, () => {
      this.#silence = undefined;
      const leftMs = this.#heardAtMs + TIMING.silenceMs - clock.monotonicMs();
      if (this.claims.size === 0) return;
      if (leftMs > 0) return this.#watchSilence(leftMs);
      if (!lastChance) return this.#watchSilence(LAST_WORD_MS, true);
      const { group, memberId } = this.claims.values().next().value!.request;
      logger.warn({ group, member: memberId, queues: this.claims.size }, 'A silent consumer has lost its leases');
      this.services.leases.evict(this);
    });
  }

  #endIfDone(): void {
    if (!this.#halfClosed || this.#unsynced > 0 || this.#pulls.size > 0) return;
    this.#outbox.flush();
    this.stream.end();
  }
}
