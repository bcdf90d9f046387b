import { OffsetRanges } from './offset-ranges';
import type { Queue } from './queue';
import { UnhandledRanges } from './unhandled';

export interface CursorRef {
  readonly groupId: string;
  readonly topicId: string;
  /** -1 is the group's retry queue for the topic. */
  readonly queueId: number;
  /** Empty, except in a broadcast group. */
  readonly instance: string;
}

/** A `CursorRef` as records have it. */
export type CursorKey = readonly [groupId: string, topicId: string, queueId: number, instance: string];

export interface Lease {
  readonly holder: string;
  readonly token: string;
  /** Rises with every grant that this store makes. */
  readonly epoch: number;
  /** For a broadcast instance: keep its cursor after it leaves. */
  readonly durable: boolean;
}

/** How a message that is retried in place has fared. */
export interface InPlaceFailure {
  readonly attempts: number;
  readonly dueAtMs: number;
  readonly lastError: string;
}

/** How far one reader has come in one queue. Outside the store it is read-only. */
export class Cursor implements CursorRef {
  readonly groupId: string;
  readonly topicId: string;
  readonly queueId: number;
  readonly instance: string;
  readonly acked = new OffsetRanges();
  readonly unhandled = new UnhandledRanges();
  /** By offset. */
  readonly failures = new Map<number, InPlaceFailure>();
  lease: Lease | undefined;
  /** Whether it outlasts its lease. */
  durable: boolean;
  /** When its broadcast instance left. Undefined while that is here. */
  leftAtMs: number | undefined;
  /** It was reset, its subscription ended, or its instance left. */
  retired = false;

  constructor(
    readonly key: CursorKey,
    /** That of the subscription when it was made. A reset that need not move it leaves this as it is. */
    public generation: number,
    readonly queue: Queue,
  ) {
    [this.groupId, this.topicId, this.queueId, this.instance] = key;
    this.durable = this.instance === '';
  }

  /** The lowest offset that is not acknowledged. */
  get floor(): number {
    return this.acked.floor;
  }

  get rangeCount(): number {
    return this.acked.rangeCount;
  }

  isAcked(offset: number): boolean {
    return this.acked.has(offset);
  }

  unackedBetween(from: number, to: number): number {
    return this.acked.missingBetween(from, to);
  }

  /** Takes pairs of offsets: the first of a range, and the one after its last. */
  acknowledge(ranges: readonly number[]): void {
    for (let at = 0; at < ranges.length; at += 2) this.acked.add(ranges[at]!, ranges[at + 1]!);
    for (const offset of this.failures.keys()) if (this.acked.has(offset)) this.failures.delete(offset);
  }
}
