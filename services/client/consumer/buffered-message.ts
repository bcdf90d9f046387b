import type { MessageRun, NackInput } from '../../protocol/generated/wire';
import { RETRY_QUEUE_ID } from '../../protocol/names';
import type { Deferred } from '../../runtime/deferred';
import { ReceivedMessage, type MessageQueue } from '../received-message';
import type { Delivery } from './delivery';
import { Slot } from './process-queue';

/** About what the objects around a message weigh, so that a limit in bytes holds for empty messages too. */
const OVERHEAD_BYTES = 512;
/** The key of every message of an orderly queue. */
const WHOLE_QUEUE = '*';

/** A message in a consumer's memory, and how far its handling has got. */
export class BufferedMessage extends Slot {
  /** While it is running. */
  delivery: Delivery | undefined = undefined;
  /** While it is resting: the failure that the broker has yet to confirm. */
  nack: { readonly request: NackInput; readonly confirmed: Deferred<void> } | undefined = undefined;
  /** While it is resting: when to send `nack` again or, without one, to make the next attempt. Monotonic. */
  dueAtMs = Infinity;
  #turnovers = 0;

  static of(bytes: Buffer, run: MessageRun, queue: MessageQueue, offset: number, orderly: boolean): BufferedMessage {
    // A dead letter has a history too, but the group that reads it starts afresh.
    const failed = queue.queueId === RETRY_QUEUE_ID ? (run.failure?.attempts ?? 0) : 0;
    return new BufferedMessage(bytes, new ReceivedMessage(bytes, run, queue, offset, failed + 1), orderly);
  }

  private constructor(
    public bytes: Buffer,
    public message: ReceivedMessage,
    orderly: boolean,
  ) {
    const historyBytes = message.failure ? Buffer.byteLength(message.failure.lastError) : 0;
    super(message.offset, bytes.length + historyBytes + OVERHEAD_BYTES, orderly ? WHOLE_QUEUE : message.orderKey);
  }

  setAttempt(attempt: number): void {
    const { message } = this;
    const run = { storedAtMs: message.storedAtMs, failure: message.failure ?? null };
    this.message = new ReceivedMessage(this.bytes, run, message, this.offset, attempt);
  }

  /**
   * Its bytes are a slice of the frame that they came in, and keep all of that frame in memory. One that stays while
   * the buffer turns over twice, as behind a stuck key, gets a copy of its own.
   */
  onTurnover(): void {
    if (++this.#turnovers !== 2) return;
    const copy = Buffer.allocUnsafeSlow(this.bytes.length);
    this.bytes.copy(copy);
    this.bytes = copy;
    this.setAttempt(this.message.attempt);
  }
}
