import type { Delivery } from '../client/consumer/delivery';
import { HoldMQError, quote } from '../protocol/errors';

/** All that is needed to settle a delivery at its broker. It is no credential: the caller's rights are checked. */
export interface Receipt {
  readonly group: string;
  readonly topic: string;
  readonly broker: string;
  readonly leaseToken: string;
  readonly cursorToken: string;
  readonly offset: number;
  readonly attempt: number;
  readonly inPlace: boolean;
}

export const LONGEST_HANDLE_CHARACTERS = 2048;

// Sidecars of different versions share a group during a deploy, so later ones must go on reading this form.
// Both tokens must name one group and topic, since the broker checks only the sidecar's rights, not its caller's.
const HANDLE = /^([\w.-]+):(([\w.-]+)\/([\w.%-]+)\/[^:]+):(\3\/\4\/[^:]+):(\d{1,15}):([1-9]\d{0,8}):([pr])$/;

const match = (handle: string): RegExpExecArray | null =>
  handle.length <= LONGEST_HANDLE_CHARACTERS ? HANDLE.exec(handle.trim()) : null;

export const formatReceiptHandle = ({ entry, lease, attempt, inPlace }: Delivery): string =>
  [entry.origin.broker, lease.leaseToken, lease.cursorToken, entry.offset, attempt, inPlace ? 'p' : 'r'].join(':');

/** The handles of one lease can be settled in one request. The malformed ones make a group of their own. */
export function groupByLease(handles: readonly string[]): Iterable<string[]> {
  const groups = new Map<string, string[]>();
  for (const handle of handles) {
    const lease = match(handle)?.slice(1, 6).join() ?? '';
    if (!groups.has(lease)) groups.set(lease, []);
    groups.get(lease)!.push(handle);
  }
  return groups.values();
}

export function parseReceiptHandle(handle: string): Receipt {
  const parts = match(handle);
  if (!parts) {
    const remedy = 'Pass on the receipt_handle of a delivery exactly as it came.';
    throw new HoldMQError('INVALID_HANDLE', `${quote(handle)} is not a receipt handle.`, remedy);
  }
  const [, broker = '', leaseToken = '', group = '', topic = '', cursorToken = '', offset, attempt, retry] = parts;
  const place = { offset: Number(offset), attempt: Number(attempt), inPlace: retry === 'p' };
  return { group, topic, broker, leaseToken, cursorToken, ...place };
}
