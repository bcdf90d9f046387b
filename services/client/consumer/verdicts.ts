import { HoldMQError, messageOf } from '../../protocol/errors';
import { LIMITS } from '../../protocol/limits';
import { describeValue } from '../options';
import { refuseUnknownOptions } from '../unknown-names';
import type { NackOptions } from './delivery';

/** Reads a wait or a timeout that a handler or an application chose. */
export function checkDurationMs(what: string, value: unknown): number {
  if (typeof value === 'number' && value >= 0 && value <= LIMITS.delayMs) return Math.ceil(value);
  const remedy = 'Give a number of milliseconds, from 0 to 366 days.';
  throw new HoldMQError('INVALID_ARGUMENT', `The ${what} is ${describeValue(value)}.`, remedy);
}

/** Throw it from a handler to choose when the next attempt comes. It counts as a failed attempt. */
export class RetryLater extends Error {
  override readonly name = 'RetryLater';
  readonly delayMs: number;

  constructor(delayMs: number, reason = 'The handler asked to try again later.', options?: ErrorOptions) {
    refuseUnknownOptions('RetryLater', options, ['cause']);
    super(reason, options);
    this.delayMs = checkDurationMs('retry delay', delayMs);
  }
}

/** Throw it from a handler when no retry could help. The message becomes a dead letter at once. */
export class DeadLetter extends Error {
  override readonly name = 'DeadLetter';

  constructor(reason = 'The handler gave up.', options?: ErrorOptions) {
    refuseUnknownOptions('DeadLetter', options, ['cause']);
    super(reason, options);
  }
}

/** Anything can be thrown, even an object that has no text. */
function textOf(thrown: unknown): string {
  try {
    const cause = (thrown as Error | null | undefined)?.cause;
    return cause === undefined ? messageOf(thrown) : `${messageOf(thrown)}: ${messageOf(cause)}`;
  } catch {
    return `The handler threw ${describeValue(thrown)}.`;
  }
}

export const nackOptionsOf = (thrown: unknown): NackOptions => ({
  error: textOf(thrown),
  delayMs: thrown instanceof RetryLater ? thrown.delayMs : undefined,
  deadLetter: thrown instanceof DeadLetter,
});
