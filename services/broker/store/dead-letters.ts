import { MIB } from '../../protocol/limits';
import type { Core } from './core';
import { entryOf, rowsWithin, type Loaded } from './entries';
import { lookUp } from './lookup';
import type { Queue } from './state/queue';

const STEP_ROWS = 256;
const STEP_BYTES = 4 * MIB;
/** One call ends after going through about this many. */
const MAX_EXAMINED = 4096;

export interface Resolution {
  /** Deliver them again, from attempt 1, or else discard them. */
  readonly redrive: boolean;
  /** Empty means all. */
  readonly messageIds: readonly string[];
  /** Only those below this offset. 0 means the queue's end. */
  readonly beforeOffset: number;
  /** Where an earlier step stopped. */
  readonly fromOffset?: number;
}

interface Tally {
  resolved: number;
  /** How many could not be redriven because their stored entries are damaged. */
  damaged: number;
  /** How many could not be redriven because the group no longer reads their topic, by the topic's name. */
  readonly unsubscribed: Map<string, number>;
  /** The ids that were asked for and name no dead letter. */
  readonly missingIds: string[];
}

export interface ResolutionStep extends Readonly<Tally> {
  readonly more: boolean;
  readonly beforeOffset: number;
  readonly nextOffset: number;
}

/** One call's work on one group's dead letters. */
interface Job {
  readonly groupId: string;
  readonly queue: Queue;
  readonly redrive: boolean;
  readonly beforeOffset: number;
  readonly tally: Tally;
}

export class DeadLetters {
  constructor(private readonly core: Core) {}

  count(groupId: string): number {
    return this.core.state.existingQueue({ kind: 'dead-letters', groupId })?.pending?.size ?? 0;
  }

  /** One bounded step. A dead letter that cannot be redriven stays, and the result says why. */
  async resolve(groupId: string, resolution: Resolution): Promise<ResolutionStep> {
    const { redrive, messageIds, fromOffset = 0 } = resolution;
    const queue = this.core.state.queueFor({ kind: 'dead-letters', groupId });
    const beforeOffset = Math.min(resolution.beforeOffset || Infinity, queue.maxOffset);
    const tally: Tally = { resolved: 0, damaged: 0, unsubscribed: new Map(), missingIds: [] };
    const job = { groupId, queue, redrive, beforeOffset, tally };
    for (const messageId of new Set(messageIds)) await this.#resolveId(job, messageId);
    let from = messageIds.length > 0 ? Infinity : queue.pending!.next(fromOffset);
    for (let examined = 0; from < beforeOffset && examined < MAX_EXAMINED;) {
      const next = await this.#resolveFrom(job, from);
      examined += next - from;
      from = queue.pending!.next(next);
    }
    return { ...tally, more: from < beforeOffset, beforeOffset, nextOffset: Math.min(from, beforeOffset) };
  }

  /** Many dead letters can have one id, and a search returns only so many at a time. */
  async #resolveId(job: Job, messageId: string): Promise<void> {
    const { queue, beforeOffset } = job;
    const seen = new Set<number>();
    const wants = (_: Queue, offset: number): boolean =>
      offset < beforeOffset && queue.pending!.has(offset) && !seen.has(offset);
    for (;;) {
      const hits = await lookUp(this.core, { topicId: queue.topicId, search: { messageId }, limit: STEP_ROWS, wants });
      if (hits.length === 0) break;
      const offsets = hits.map(({ row }) => row.offset);
      for (const offset of offsets) seen.add(offset);
      if (job.redrive) this.#redrive(job, hits);
      else this.#purge(job, offsets);
    }
    if (seen.size === 0) job.tally.missingIds.push(messageId);
  }

  /** Resolves some of those from an offset on, and returns the offset to go on from. */
  async #resolveFrom(job: Job, from: number): Promise<number> {
    const { segments, entries } = this.core;
    const { queue } = job;
    const end = Math.min(job.beforeOffset, from + STEP_ROWS);
    if (!job.redrive) {
      const offsets = Array.from({ length: end - from }, (_, index) => from + index);
      this.#purge(job, offsets);
      return end;
    }
    const { loaded, next } = await segments.reading(async () => {
      const found = (await entries.rows(queue, from, STEP_ROWS)).filter(({ offset }) => offset < end);
      const rows = rowsWithin(found, STEP_BYTES);
      const pending = rows.filter(({ offset }) => queue.pending!.has(offset));
      return { loaded: await entries.load(pending), next: rows.length > 0 ? rows.at(-1)!.offset + 1 : end };
    });
    const readable = loaded.filter((entry) => entry !== undefined).filter(({ row }) => queue.pending!.has(row.offset));
    job.tally.damaged += queue.pending!.countBetween(from, next) - readable.length;
    this.#redrive(job, readable);
    return next;
  }

  #purge({ queue, tally }: Job, offsets: readonly number[]): void {
    const { journal } = this.core;
    const pending = offsets.filter((offset) => queue.pending!.has(offset));
    journal.write(journal.change().settle(queue, pending), 'bookkeeping');
    tally.resolved += pending.length;
  }

  #redrive({ groupId, queue, tally }: Job, letters: readonly Loaded[]): void {
    const { state, journal } = this.core;
    const change = journal.change();
    const redriven: number[] = [];
    for (const letter of letters) {
      const { topicId = '', failure } = letter.envelope ?? {};
      if (!failure || !queue.pending!.has(letter.row.offset)) continue;
      if (!state.subscription(groupId, topicId)) {
        tally.unsubscribed.set(failure.topic, 1 + (tally.unsubscribed.get(failure.topic) ?? 0));
        continue;
      }
      const retries = state.queueFor({ kind: 'retries', groupId, topicId });
      change.append(retries, [entryOf(letter, { failure: { ...failure, attempts: 0 } })]);
      change.add({ op: 'unhandled', cursor: [groupId, topicId, failure.queueId, ''], offset: failure.offset });
      redriven.push(letter.row.offset);
    }
    journal.write(change.settle(queue, redriven), 'move');
    tally.resolved += redriven.length;
  }
}
