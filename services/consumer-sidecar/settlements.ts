import type { Cluster } from '../client/cluster/cluster';
import { toRanges } from '../client/consumer/ack-batcher';
import type { Setback } from '../client/consumer/delivery';
import { checkDurationMs } from '../client/consumer/verdicts';
import type { SettleRequestInput } from '../protocol/generated/wire';
import { LIMITS } from '../protocol/limits';
import { BROKER_SERVICE } from '../protocol/services';
import type { Caller } from '../runtime/security/caller';
import type { Handout, HandoutOwner } from './handout';
import { parseReceiptHandle, type Receipt } from './receipt-handle';

export function requireConsumer(caller: Caller, { group = '', topic = '' }: { group?: string; topic?: string }): void {
  caller.require('consume', 'group', group);
  caller.require('consume', 'topic', topic);
}

/**
 * Settles deliveries by their receipt handles. One that this sidecar does not have out, because another gave it or
 * it has been aborted, is settled at its broker, which tells the queue's owner. So is one that comes up
 * another stream than it went down (`via`): the application that has it now must be told to stop.
 */
export class Settlements {
  constructor(
    private readonly cluster: Cluster,
    private readonly handouts: ReadonlyMap<string, Handout>,
  ) {}

  /** Resolves once all are on disk. If one is malformed or not the caller's to settle, none is settled. */
  async ack(caller: Caller, handles: readonly string[], via?: HandoutOwner): Promise<void> {
    caller.requireSomeRight();
    const found = handles.map((handle) => this.#find(caller, handle, via));
    const confirmations = new Set<Promise<void>>();
    const elsewhere = new Map<string, { readonly receipt: Receipt; readonly offsets: number[] }>();
    for (const item of found) {
      if ('delivery' in item) {
        confirmations.add(item.ackDurably());
        continue;
      }
      const key = `${item.broker}:${item.cursorToken}`;
      if (!elsewhere.has(key)) elsewhere.set(key, { receipt: item, offsets: [] });
      elsewhere.get(key)!.offsets.push(item.offset);
    }
    await Promise.all([...confirmations, this.#ackElsewhere(elsewhere.values())]);
  }

  async nack(caller: Caller, handle: string, setback: Setback, via?: HandoutOwner): Promise<void> {
    const item = this.#find(caller, handle, via);
    const { deadLetter } = setback;
    const delayMs = setback.delayMs === undefined ? undefined : checkDurationMs('retry delay', setback.delayMs);
    const error = setback.error.slice(0, LIMITS.errorCharacters) || 'The application gave no reason.';
    if ('delivery' in item) return item.nack({ error, delayMs, deadLetter });
    const { leaseToken, offset, attempt, inPlace } = item;
    await this.#settle(item, { nack: { leaseToken, offset, attempt, inPlace, error, delayMs, deadLetter } });
  }

  async extend(caller: Caller, handle: string, timeoutMs: number): Promise<void> {
    const item = this.#find(caller, handle);
    const durationMs = checkDurationMs('timeout', timeoutMs);
    if ('delivery' in item) return item.delivery.extend(durationMs);
    await this.#settle(item, { extension: { leaseToken: item.leaseToken, offset: item.offset, durationMs } });
  }

  #find(caller: Caller, handle: string, via?: HandoutOwner): Handout | Receipt {
    caller.requireSomeRight();
    const handout = this.handouts.get(handle);
    const found = handout && (!via || handout.owner === via) ? handout : parseReceiptHandle(handle);
    requireConsumer(caller, 'delivery' in found ? found.owner : found);
    return found;
  }

  /** One queue at a time, so that a call cannot fan out without bound. A refusal does not stop the rest. */
  async #ackElsewhere(queues: Iterable<{ readonly receipt: Receipt; readonly offsets: number[] }>): Promise<void> {
    const refusals: unknown[] = [];
    for (const { receipt, offsets } of queues) {
      const ack = { cursorToken: receipt.cursorToken, ranges: toRanges(offsets) };
      await this.#settle(receipt, { ack }).catch((error: unknown) => refusals.push(error));
    }
    if (refusals.length > 0) throw refusals[0];
  }

  #settle({ topic, broker }: Receipt, request: SettleRequestInput): Promise<unknown> {
    return this.cluster.callBroker(topic, broker, BROKER_SERVICE.Settle, request);
  }
}
