import type { HoldMQError } from '../../protocol/errors';
import { MIB } from '../../protocol/limits';
import type { ReceivedMessage } from '../received-message';

/** The most that one PullConsumer reads ahead, over all its queues. */
const READ_AHEAD_BYTES = 64 * MIB;

export interface Source {
  /** Its next message, if it has one. */
  take(): ReceivedMessage | undefined;
  /** Pulls, unless it has enough or is pulling already. */
  refill(): void;
}

/** Where the queues of a PullConsumer meet its `poll`: which have messages, how many bytes, and who is waiting. */
export class Inbox {
  /** In the order of their turns. */
  readonly #stocked = new Set<Source>();
  readonly #starved = new Set<Source>();
  readonly #waiters = new Set<() => void>();
  #bytes = 0;
  #error: HoldMQError | undefined;

  get full(): boolean {
    return this.#bytes >= READ_AHEAD_BYTES;
  }

  stock(source: Source, bytes: number): void {
    this.#bytes += bytes;
    this.#stocked.add(source);
    this.wake();
  }

  free(bytes: number): void {
    this.#bytes -= bytes;
    // Waiting for half to be free saves pulls whose answers would find no room.
    if (this.#starved.size === 0 || this.#bytes > READ_AHEAD_BYTES / 2) return;
    const starved = [...this.#starved];
    this.#starved.clear();
    for (const source of starved) source.refill();
  }

  /** Has the source refilled once there is room. */
  starve(source: Source): void {
    this.#starved.add(source);
  }

  /** The next `take` throws this. */
  report(error: HoldMQError): void {
    this.#error ??= error;
    this.wake();
  }

  /** Each queue gives what it has, then goes to the back, so that a busy one cannot shut out the others. */
  take(maxMessages: number): ReceivedMessage[] {
    const error = this.#error;
    this.#error = undefined;
    if (error) throw error;
    const messages: ReceivedMessage[] = [];
    for (const source of this.#stocked) {
      this.#stocked.delete(source);
      for (let message; (message = source.take());) {
        if (messages.push(message) < maxMessages) continue;
        this.#stocked.add(source);
        return messages;
      }
    }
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
}
