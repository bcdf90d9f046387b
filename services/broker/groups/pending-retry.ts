import type { PendingRetry } from '../../protocol/generated/wire';

/** A due time travels as a wait, so that the consumer's clock need not agree with the broker's. */
export const pendingRetry = (
  offset: number,
  { attempts, dueAtMs }: { readonly attempts: number; readonly dueAtMs: number },
  nowMs: number,
): PendingRetry => ({ offset, attempts, waitMs: Math.max(0, dueAtMs - nowMs) });
