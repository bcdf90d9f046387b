import { HoldMQError } from '../../protocol/errors';
import { backoffMs } from '../../runtime/backoff';
import { deferred, type Deferred } from '../../runtime/deferred';
import type { Environment } from '../../runtime/environment';
import type { ConsumeStream } from '../consume-stream';

export interface AckListener {
  /** Acks are waiting, after none were. */
  onBusy(): void;
  /** Every ack so far has been confirmed or refused. */
  onIdle(): void;
  onRefused(error: HoldMQError): void;
}

/** Offsets as the wire wants them: pairs of the first of a range and the one after its last, rising. */
export function toRanges(offsets: readonly number[]): number[] {
  const ranges: number[] = [];
  for (const offset of Float64Array.from(offsets).sort()) {
    if (offset <= (ranges.at(-1) ?? -1)) ranges[ranges.length - 1] = offset + 1;
    else ranges.push(offset, offset + 1);
  }
  return ranges;
}

interface Batch {
  readonly offsets: number[];
  /** Made only if somebody waits. */
  confirmed?: Deferred<void>;
}

/**
 * Carries one queue's acks to the broker's disk, one request at a time, through any number of lost streams. An ack is
 * a fact, so this goes on after the lease has ended.
 */
export class AckBatcher {
  cursorToken = '';
  #gathering: Batch | undefined;
  #sending: Batch | undefined;
  #failures = 0;

  constructor(
    private readonly stream: Pick<ConsumeStream, 'ack' | 'open'>,
    private readonly listener: AckListener,
    private readonly environment: Environment,
  ) {}

  /** How many acks the broker has yet to confirm. */
  get unconfirmed(): number {
    return (this.#gathering?.offsets.length ?? 0) + (this.#sending?.offsets.length ?? 0);
  }

  add(offset: number): void {
    if (this.#gathering) return void this.#gathering.offsets.push(offset);
    this.#gathering = { offsets: [offset] };
    if (this.#sending) return;
    this.listener.onBusy();
    // A tick comes once the handlers that need no I/O have finished, and before the stream's next frame leaves.
    queueMicrotask(() => process.nextTick(() => this.#sendNext()));
  }

  /** Resolves once the latest ack, and so all before it, is on disk. Rejects if the broker refuses it. */
  confirmed(): Promise<void> {
    const batch = this.#gathering ?? this.#sending;
    return batch ? (batch.confirmed ??= deferred()).promise : Promise.resolve();
  }

  #sendNext(): void {
    this.#sending = this.#gathering;
    this.#gathering = undefined;
    this.#failures = 0;
    if (this.#sending) this.#send(this.#sending);
    else this.listener.onIdle();
  }

  #send(batch: Batch): void {
    const request = { cursorToken: this.cursorToken, ranges: toRanges(batch.offsets), unhurried: !batch.confirmed };
    this.stream.ack(request, (answer) => {
      if (answer instanceof HoldMQError && this.#mayPass(answer)) return this.#sendAgain(batch);
      if (answer instanceof HoldMQError) {
        this.listener.onRefused(answer);
        batch.confirmed?.reject(answer);
      } else batch.confirmed?.resolve();
      this.#sendNext();
    });
  }

  /** Whatever ended a stream, such as a password that is being replaced, is no verdict on the acks. */
  #mayPass({ retryable, code }: HoldMQError): boolean {
    return retryable || (!this.stream.open && code !== 'CLOSED');
  }

  #sendAgain(batch: Batch): void {
    const { clock, random } = this.environment;
    if (this.stream.open) return void clock.after(backoffMs(random, ++this.#failures), () => this.#send(batch));
    // All that is pending goes in the next stream's first frame, ahead of whoever may get the lease.
    const later = this.#gathering;
    this.#gathering = undefined;
    for (const offset of later?.offsets ?? []) batch.offsets.push(offset);
    if (later?.confirmed) {
      (batch.confirmed ??= deferred()).promise.then(later.confirmed.resolve, later.confirmed.reject);
    }
    this.#send(batch);
  }
}
