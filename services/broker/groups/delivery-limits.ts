import { MIB } from '../../protocol/limits';

/** The bounds on what a broker remembers of its groups' messages. docs/limits.md states them for users. */
export const DELIVERY_LIMITS = {
  /** In the whole broker. Past these, requests are refused as `BUSY`. */
  sessions: 200_000,
  messagesOut: 2_000_000,
  receipts: 200_000,
  /** On one `Consume` stream. */
  sessionsPerStream: 10_000,
  /** In one group's queue. At these it hands out only what brings it back under them. */
  ackBytes: 4 * MIB,
  failedInPlace: 5000,
  waitingKeys: 100_000,
} as const;

/** A message that has been in this many crashes is handled alone. */
export const CRASHES_BEFORE_ISOLATION = 2;
/** This many more make it a dead letter, unless the group allows fewer attempts. */
export const CRASHES_IN_ISOLATION = 3;

/** What all of a broker's groups have out. */
export class DeliveryTotals {
  sessions = 0;
  messagesOut = 0;
  receipts = 0;
  heldPulls = 0;
}
