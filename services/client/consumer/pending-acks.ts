import type { HoldMQError } from '../../protocol/errors';
import type { AcksInput, OffsetRangesInput } from '../../protocol/generated/wire';
import { toRanges } from '../../protocol/ranges';
import { deferred, type Deferred } from '../../runtime/deferred';

/** Acks that travel together. Each map has offsets by cursor token. */
class AckBatch {
  readonly held = new Map<string, number[]>();
  readonly lost = new Map<string, number[]>();
  count = 0;
  /** Made only if somebody waits. */
  confirmed: Deferred<void> | undefined;
}

function addTo(byToken: Map<string, number[]>, token: string, offset: number): void {
  const offsets = byToken.get(token);
  if (offsets) offsets.push(offset);
  else byToken.set(token, [offset]);
}

const rangesOf = (byToken: ReadonlyMap<string, number[]>): OffsetRangesInput[] =>
  Array.from(byToken, ([cursorToken, offsets]) => ({ cursorToken, ranges: toRanges(offsets) }));

/** One session's acks, until the broker has them on disk. An ack is a fact, so it outlasts streams and the session. */
export class PendingAcks {
  #unsent: AckBatch[] = [];
  readonly #sent = new Map<number, AckBatch>();
  #count = 0;

  /** How many the broker has yet to confirm. */
  get count(): number {
    return this.#count;
  }

  /** `isHeld` is false for a message that has been taken from this member. */
  add(cursorToken: string, offset: number, isHeld: boolean): void {
    if (this.#unsent.length === 0) this.#unsent.push(new AckBatch());
    const batch = this.#unsent.at(-1)!;
    addTo(isHeld ? batch.held : batch.lost, cursorToken, offset);
    batch.count++;
    this.#count++;
  }

  /** Resolves once all so far are on disk. Rejects if the broker refuses some for good. */
  async confirmed(): Promise<void> {
    await Promise.all(this.#batches().map((batch) => (batch.confirmed ??= deferred()).promise));
  }

  /** The requests for those that have not been sent. */
  send(nextRequestId: () => number): AcksInput[] {
    return this.#unsent.splice(0).map((batch) => {
      const requestId = nextRequestId();
      this.#sent.set(requestId, batch);
      return { requestId, held: rangesOf(batch.held), lost: rangesOf(batch.lost), deferSync: !batch.confirmed };
    });
  }

  isAbout(requestId: number): boolean {
    return this.#sent.has(requestId);
  }

  /** Those that were refused for now are sent again. */
  onOutcome(requestId: number, error: HoldMQError | undefined): void {
    const batch = this.#sent.get(requestId)!;
    this.#sent.delete(requestId);
    if (error?.retryable) this.#unsent.unshift(batch);
    else this.#finish(batch, error);
  }

  onStreamLost(): void {
    this.#unsent = this.#batches();
    this.#sent.clear();
  }

  /** The broker has taken this member's messages back, and may give it the same ones again. */
  onSessionLost(): void {
    for (const { held, lost } of this.#batches()) {
      for (const [token, offsets] of held) for (const offset of offsets) addTo(lost, token, offset);
      held.clear();
    }
  }

  /** Gives them all up. */
  fail(error: HoldMQError): void {
    this.onStreamLost();
    for (const batch of this.#unsent.splice(0)) this.#finish(batch, error);
  }

  #batches(): AckBatch[] {
    return [...this.#sent.values(), ...this.#unsent];
  }

  #finish(batch: AckBatch, error: HoldMQError | undefined): void {
    this.#count -= batch.count;
    if (error) batch.confirmed?.reject(error);
    else batch.confirmed?.resolve();
  }
}
