import type { Random } from './random';

const FIRST_DELAY_MS = 25;
/** Low, so that a peer that has come back is in use within a second. */
const LONGEST_DELAY_MS = 500;

/** The wait before trying again, after this many failures in a row. */
export const backoffMs = (random: Random, failures: number): number =>
  Math.min(LONGEST_DELAY_MS, FIRST_DELAY_MS * 2 ** (failures - 1)) * (0.5 + random.fraction() / 2);
