import type { Clock } from '../../runtime/clock';

/** A wall clock that is behind by less than this is never taken for a correction. */
const SMALL_STEP_MS = 1000;
/** A longer step back is believed at once, since the earlier reading was more likely the wrong one. */
const LONGEST_BRIDGED_STEP_MS = 24 * 3_600_000;
/** A wall clock that stays set back for this long is believed. */
const BRIDGE_MS = 3_600_000;

/**
 * The time at which entries are stored. It is the wall clock, except that it runs on through a step back. Otherwise the
 * messages of a slow spell would seem older than they are, and a start by time would skip them.
 */
export class StorageClock {
  /** The wall clock less the monotonic one, at its highest. */
  #offsetMs = -Infinity;
  /** By the monotonic clock. Undefined while the wall clock is not behind. */
  #behindSinceMs: number | undefined;

  constructor(private readonly clock: Clock) {}

  nowMs(): number {
    // In this order, a pause between the two readings cannot pass for a step forward.
    const wallMs = this.clock.nowMs();
    const monotonicMs = this.clock.monotonicMs();
    const behindMs = this.#offsetMs - (wallMs - monotonicMs);
    this.#behindSinceMs = behindMs < SMALL_STEP_MS ? undefined : (this.#behindSinceMs ?? monotonicMs);
    const hasLasted = this.#behindSinceMs !== undefined && monotonicMs - this.#behindSinceMs >= BRIDGE_MS;
    if (behindMs < 0 || behindMs > LONGEST_BRIDGED_STEP_MS || hasLasted) {
      this.#offsetMs = wallMs - monotonicMs;
      this.#behindSinceMs = undefined;
    }
    return Math.max(wallMs, Math.floor(monotonicMs + this.#offsetMs));
  }
}
