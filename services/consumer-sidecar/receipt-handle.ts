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

export const formatReceiptHandle = ({ message, lease, inPlace }: Delivery): string =>
  [message.broker, lease.leaseToken, lease.cursorToken, message.offset, message.attempt, inPlace ? 'p' : 'r'].join(':');

export function parseReceiptHandle(handle: string): Receipt {
  const match = handle.length <= LONGEST_HANDLE_CHARACTERS && HANDLE.exec(handle.trim());
  if (!match) {
    const remedy = 'Pass on the receipt_handle of a delivery exactly as it came.';
    throw new HoldMQError('INVALID_HANDLE', `${quote(handle)} is not a receipt handle.`, remedy);
  }
  const [, broker = '', leaseToken = '', group = '', topic = '', cursorToken = '', offset, attempt, retry] = match;
  const place = { offset: Number(offset), attempt: Number(attempt), inPlace: retry === 'p' };
  return { group, topic, broker, leaseToken, cursorToken, ...place };
}
