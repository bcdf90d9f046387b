import { asHoldMQError, type HoldMQError } from '../../protocol/errors';
import type { Filter, PullRequestInput } from '../../protocol/generated/wire';
import type { Cluster } from '../cluster/cluster';
import { DEFAULT_BUFFER_BYTES } from '../consumer/consumer-settings';
import { PullLoop } from '../consumer/pull-loop';
import { QueueTurns } from '../consumer/queue-turns';
import type { PullSettings } from '../pull-settings';
import type { MessageQueue, ReceivedMessage } from '../received-message';
import { QueueReader, type Gap, type ReaderHost, type UnpolledMessage } from './queue-reader';
import { ReaderLink } from './reader-link';

/** Runs a PullConsumer's readers on a `PullLoop`, and passes their messages and errors to its `poll`. */
export class ReaderDriver {
  readonly #loop: PullLoop<QueueReader, ReaderLink, PullRequestInput>;
  readonly #turns = new QueueTurns<QueueReader, UnpolledMessage>();
  readonly #waiters = new Set<() => void>();
  #error: HoldMQError | undefined;

  constructor(
    cluster: Cluster,
    private readonly settings: PullSettings,
    private readonly onGap: (gap: Gap) => void,
  ) {
    const connect = (broker: string): ReaderLink =>
      new ReaderLink(cluster, broker, (reader) => this.#loop.onOutput(reader));
    this.#loop = new PullLoop(cluster.environment.clock, DEFAULT_BUFFER_BYTES, connect);
    // It has no handlers whose pace would set the read-ahead, and takes nothing from other consumers by reading.
    this.#loop.readAhead.room = Infinity;
  }

  /** The reader starts at its first `seek`. */
  open(queue: MessageQueue, filter: Filter): QueueReader {
    return this.#loop.add(
      queue.broker,
      (id, link) => new QueueReader(id, queue, filter, this.settings, this.#loop.buffered, this.#hostFor(link)),
    );
  }

  remove(reader: QueueReader): void {
    reader.seek(undefined);
    this.#loop.remove(reader);
  }

  closeUnusedLinks(): void {
    this.#loop.closeUnusedLinks();
  }

  /** The next `take` throws this. */
  report(error: HoldMQError): void {
    this.#error ??= error;
    this.wake();
  }

  take(maxMessages: number): ReceivedMessage[] {
    const error = this.#error;
    this.#error = undefined;
    if (error) throw error;
    const messages: ReceivedMessage[] = [];
    this.#turns.serve(
      () => messages.length < maxMessages,
      (reader) => {
        reader.takeInto(messages, maxMessages);
        return true;
      },
    );
    return messages;
  }

  /** Calls back whenever `take` may have something new. Returns how to stop. */
  onChange(wake: () => void): () => void {
    this.#waiters.add(wake);
    return () => void this.#waiters.delete(wake);
  }

  wake(): void {
    for (const wake of this.#waiters) wake();
  }

  #hostFor(link: ReaderLink): ReaderHost {
    const { readAhead, buffered } = this.#loop;
    return {
      ...link.timers,
      isFull: () => readAhead.isFull,
      // Waiting for half to be free saves pulls whose answers would find no room.
      hasRoom: () => buffered.sizeBytes <= readAhead.limitBytes / 2,
      expectAnswer: (reader) => link.expectAnswer(reader),
      cancelPull: (requestId) => link.cancelPull(requestId),
      onChange: (reader) => {
        this.#loop.onChange(reader);
        this.#loop.flushSoon();
      },
      onReady: (reader) => {
        this.#turns.add(reader, reader.buffer);
        this.wake();
      },
      onGap: (gap) => {
        try {
          this.onGap(gap);
        } catch (thrown) {
          this.report(asHoldMQError(thrown));
        }
      },
      report: (error) => this.report(error),
    };
  }
}
