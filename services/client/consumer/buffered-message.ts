import type { MessageRun, NackInput } from '../../protocol/generated/wire';
import { orderKeyOf } from '../../protocol/message-codec';
import { RETRY_QUEUE_ID } from '../../protocol/names';
import type { Deferred } from '../../runtime/deferred';
import type { MessageQueue } from '../received-message';
import type { Delivery } from './delivery';
import { Slot } from './process-queue';

/** About what the objects around a message weigh, so that a limit in bytes holds for empty messages too. */
const OVERHEAD_BYTES = 512;
/** The key of every message of an orderly queue. */
const WHOLE_QUEUE = '*';

/** What the messages of one run have in common. */
export type Origin = MessageQueue & Pick<MessageRun, 'storedAtMs' | 'failure'>;

/** A message in a consumer's memory, and how far its handling has got. It stays encoded while it waits. */
export class BufferedMessage extends Slot {
  /** The attempt that is running, or else the next. */
  attempt: number;
  /** While it is running. */
  delivery: Delivery | undefined = undefined;
  /** While it is resting: the failure that the broker has yet to confirm. */
  nack: { readonly request: NackInput; readonly confirmed: Deferred<void> } | undefined = undefined;
  /** While it is resting: when to send `nack` again or, without one, to make the next attempt. Monotonic. */
  dueAtMs: number | undefined = undefined;
  #turnovers = 0;

  constructor(
    public bytes: Buffer,
    readonly origin: Origin,
    offset: number,
    orderly: boolean,
  ) {
    const historyBytes = origin.failure ? Buffer.byteLength(origin.failure.lastError) : 0;
    super(offset, bytes.length + historyBytes + OVERHEAD_BYTES, orderly ? WHOLE_QUEUE : orderKeyOf(bytes));
    // A dead letter has a history too, but the group that reads it starts afresh.
    this.attempt = 1 + (origin.queueId === RETRY_QUEUE_ID ? (origin.failure?.attempts ?? 0) : 0);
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
  }
}
