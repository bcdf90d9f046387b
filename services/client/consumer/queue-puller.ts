import { HoldMQError } from '../../protocol/errors';
import type { MessageRun, PullResponse } from '../../protocol/generated/wire';
import { backoffMs } from '../../runtime/backoff';
import type { Timer } from '../../runtime/clock';
import type { ConsumeStream } from '../consume-stream';
import type { MessageQueue } from '../received-message';
import type { BudgetUser } from './buffer-budget';
import type { QueueContext } from './queue-context';

export interface PullListener {
  /** The lease's token, if the queue should be pulled now. */
  leaseToken(): string | undefined;
  onMessages(runs: readonly MessageRun[]): void;
  /** Retention deleted this many messages before they were pulled. */
  onMissed(count: number): void;
  onLeaseLost(reason: HoldMQError): void;
  /** The broker refuses for now. The puller goes on asking. */
  onRefused(error: HoldMQError): void;
}

function sizeOf(runs: readonly MessageRun[]): number {
  let bytes = 0;
  for (const { messages } of runs) for (const message of messages) bytes += message.length;
  return bytes;
}

/** Keeps one pull of a queue in flight whenever its buffer has room. */
export class QueuePuller implements BudgetUser {
  nextOffset = 0;
  /** The run of the broker that gave `nextOffset`. Undefined until a pull has been answered. */
  runId: string | undefined;
  /** Whether the buffer, or the consumer's budget, was too full for the last pull that was wanted. */
  backPressured = false;
  /** Whether the last answer reached the queue's end. Only then is a pull held. */
  caughtUp = false;
  #requestId: number | undefined;
  /** What the next reply should weigh, unless it is caught up. */
  #expectedBytes = 0;
  #reservedBytes = 0;
  #sentAtMs = 0;
  #retry: Timer | undefined;
  #failures = 0;

  constructor(
    private readonly queue: MessageQueue,
    private readonly stream: ConsumeStream,
    private readonly buffer: { readonly count: number; readonly sizeBytes: number },
    private readonly listener: PullListener,
    private readonly context: QueueContext,
  ) {}

  /** Pulls, if there is room. It is called for every message that leaves the buffer. */
  onRoom(): void {
    if (this.#requestId !== undefined || this.#retry) return;
    const { settings, budget } = this.context;
    const leaseToken = this.listener.leaseToken();
    if (leaseToken === undefined) return;

    const [threshold, shareBytes] = [settings.pullThresholdForQueue, budget.shareBytes];
    const [batchSize, batchBytes] = [this.context.pullBatchSize, settings.pullBatchBytes];
    const maxMessages = Math.min(batchSize, threshold - this.buffer.count);
    const maxBytes = Math.min(batchBytes, shareBytes - this.buffer.sizeBytes);
    // Waiting for room for a whole batch keeps pulls large.
    const worthIt =
      maxMessages >= Math.min(batchSize, threshold / 2) && maxBytes >= Math.min(batchBytes, shareBytes / 2);
    this.backPressured = !worthIt || !budget.admits(this);
    if (this.backPressured) return;

    // A pull that has room set aside for it declines to be held, and so gives the room back soon.
    const holdMs = this.caughtUp ? settings.brokerSuspendMaxTimeMillis : 0;
    budget.reserve((this.#reservedBytes = this.caughtUp ? 0 : this.#expectedBytes));
    const { topic, queueId } = this.queue;
    const request = { topic, queueId, offset: this.nextOffset, maxMessages, maxBytes, holdMs, leaseToken };
    this.#sentAtMs = this.context.environment.clock.monotonicMs();
    this.#requestId = this.stream.pull(request, this.#answered);
  }

  /** Drops the pull in flight, if there is one. */
  cancel(): void {
    if (this.#requestId !== undefined) this.stream.cancelPull(this.#requestId);
    this.#retry?.cancel();
    this.#retry = undefined;
    this.backPressured = this.caughtUp = false;
    this.#finished();
  }

  readonly #answered = (answer: PullResponse | HoldMQError): void => {
    if (this.#requestId === undefined) return;
    if (answer instanceof HoldMQError) this.#refused(answer);
    else this.#read(answer);
    this.#finished();
    this.onRoom();
  };

  #finished(): void {
    const reservedBytes = this.#reservedBytes;
    this.#requestId = undefined;
    this.#reservedBytes = 0;
    this.context.budget.unreserve(reservedBytes);
  }

  #read({ status, runs, nextOffset, maxOffset, runId }: PullResponse): void {
    const { budget, metrics, environment } = this.context;
    if (!this.caughtUp) metrics.pulled(environment.clock.monotonicMs() - this.#sentAtMs);
    const bytes = sizeOf(runs);
    const dropped = runs.length > 0 && budget.full;
    this.#failures = 0;
    this.#expectedBytes = bytes;
    this.caughtUp = !dropped && (nextOffset >= maxOffset || status === 'PULL_STATUS_NO_NEW_MESSAGE');
    budget.received(bytes);
    if (dropped) return;
    if (nextOffset < this.nextOffset) {
      const problem = `The queue ends at offset ${nextOffset}, before ${this.nextOffset}.`;
      return this.listener.onLeaseLost(new HoldMQError('CURSOR_RESET', problem, 'It is read again from its cursor.'));
    }
    if (status === 'PULL_STATUS_OFFSET_MOVED') this.listener.onMissed(nextOffset - this.nextOffset);
    this.nextOffset = nextOffset;
    this.runId = runId;
    if (runs.length > 0) this.listener.onMessages(runs);
  }

  #refused(error: HoldMQError): void {
    if (error.code === 'LEASE_LOST' || error.code === 'CURSOR_RESET') return this.listener.onLeaseLost(error);
    const { clock, random } = this.context.environment;
    this.caughtUp = false;
    this.#retry = clock.after(backoffMs(random, ++this.#failures), () => {
      this.#retry = undefined;
      this.onRoom();
    });
    this.listener.onRefused(error);
  }
}
