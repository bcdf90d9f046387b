import { asHoldMQError, HoldMQError } from '../../protocol/errors';
import type { Filter, PullResponse } from '../../protocol/generated/wire';
import { backoffMs } from '../../runtime/backoff';
import type { Timer } from '../../runtime/clock';
import type { Environment } from '../../runtime/environment';
import { mayPass } from '../cluster/route';
import type { ConsumeStream } from '../consume-stream';
import type { PullSettings } from '../pull-settings';
import { ReceivedMessage, type MessageQueue } from '../received-message';
import type { Inbox, Source } from './inbox';

/** What a decoded message costs in memory besides its bytes. */
const MESSAGE_OVERHEAD_BYTES = 400;

/** A place where reading could not go on from the offset that was next. */
export interface Gap extends MessageQueue {
  readonly expectedOffset: number;
  /** Above the expected offset if retention deleted messages, and otherwise the queue was cut back or replaced. */
  readonly resumedAtOffset: number;
}

export interface ReaderServices {
  readonly environment: Environment;
  readonly settings: PullSettings;
  readonly inbox: Inbox;
  onGap(gap: Gap): void;
}

/** Where to read from. Without an offset it is the oldest message, wherever that is by now. */
export interface Place {
  readonly offset?: number;
  /** The broker run that the offset came from. */
  readonly runId?: string;
}

/** Reads one queue without a lease, a batch ahead of the application, with a pull held whenever it is at the end. */
export class QueueReader implements Source {
  /** The next message is last. */
  #buffer: { readonly message: ReceivedMessage; readonly bytes: number }[] = [];
  #place: Place | undefined;
  #pullId: number | undefined;
  #retry: Timer | undefined;
  #failures = 0;
  #trouble: HoldMQError | undefined;
  #atEnd = false;

  constructor(
    readonly queue: MessageQueue,
    private readonly filter: Filter,
    private readonly stream: ConsumeStream,
    private readonly services: ReaderServices,
  ) {}

  /** Whether it has been told where to read. */
  get started(): boolean {
    return this.#place !== undefined;
  }

  /** Whether all has been handed out that the queue had at the broker's last answer. */
  get caughtUp(): boolean {
    return this.#atEnd && this.#buffer.length === 0;
  }

  /** Why the last pull failed, if it did. */
  get trouble(): HoldMQError | undefined {
    return this.#trouble;
  }

  /** All that lies before this offset has been handed out, filtered out or skipped by a seek. */
  get position(): number | undefined {
    return this.#buffer.at(-1)?.message.offset ?? this.#place?.offset;
  }

  seek(place: Place): void {
    this.stop();
    this.#place = place;
    this.refill();
  }

  stop(): void {
    if (this.#pullId !== undefined) this.stream.cancelPull(this.#pullId);
    this.#retry?.cancel();
    this.#pullId = this.#retry = this.#place = undefined;
    this.#atEnd = false;
    this.services.inbox.free(this.#buffer.splice(0).reduce((sum, { bytes }) => sum + bytes, 0));
  }

  take(): ReceivedMessage | undefined {
    const entry = this.#buffer.pop();
    if (!entry) return undefined;
    this.services.inbox.free(entry.bytes);
    this.refill();
    return entry.message;
  }

  refill(): void {
    const { settings, inbox } = this.services;
    if (!this.#place || this.#pullId !== undefined || this.#retry || this.#buffer.length >= settings.pullBatchSize)
      return;
    if (inbox.full) return inbox.starve(this);
    const request = {
      topic: this.queue.topic,
      queueId: this.queue.queueId,
      offset: this.#place.offset,
      runId: this.#place.runId,
      filter: this.filter,
      maxMessages: settings.pullBatchSize,
      maxBytes: settings.pullBatchBytes,
      // A pull is held only once the end has been seen, so that an empty queue can be told from a silent broker.
      holdMs: this.#atEnd ? settings.brokerSuspendMaxTimeMillis : 0,
    };
    this.#pullId = this.stream.pull(request, (answer) => this.#answered(answer));
  }

  #answered(answer: PullResponse | HoldMQError): void {
    this.#pullId = this.#trouble = undefined;
    this.#atEnd = false;
    if (answer instanceof HoldMQError) return this.#failed(answer);
    try {
      // Any number of held pulls can be answered at once. One that finds no room is made again later.
      if (answer.runs.length === 0 || !this.services.inbox.full) this.#accept(answer);
    } catch (thrown) {
      return this.#failed(asHoldMQError(thrown));
    }
    this.#failures = 0;
    this.refill();
  }

  #accept({ status, runs, nextOffset, maxOffset, runId }: PullResponse): void {
    const entries = runs.flatMap((run) =>
      run.messages.map((bytes, index) => ({
        message: new ReceivedMessage(bytes, run, this.queue, run.firstOffset + index),
        bytes: bytes.length + MESSAGE_OVERHEAD_BYTES,
      })),
    );
    const expectedOffset = this.#place?.offset;
    this.#place = { offset: nextOffset, runId };
    this.#atEnd = nextOffset >= maxOffset;
    if (entries.length > 0) {
      const bytes = entries.reduce((sum, entry) => sum + entry.bytes, 0);
      this.#buffer = entries.reverse().concat(this.#buffer);
      this.services.inbox.stock(this, bytes);
    }
    if (status === 'PULL_STATUS_OFFSET_MOVED' && expectedOffset !== undefined) {
      this.services.onGap({ ...this.queue, expectedOffset, resumedAtOffset: nextOffset });
    }
  }

  #failed(error: HoldMQError): void {
    const { environment, inbox } = this.services;
    if (!this.#place) return;
    this.#trouble = error;
    if (!mayPass(error)) inbox.report(error);
    this.#retry = environment.clock.after(backoffMs(environment.random, ++this.#failures), () => {
      this.#retry = undefined;
      this.refill();
    });
  }
}
