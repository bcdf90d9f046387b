import { readFileSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';

// Some virtual machines hand free memory back to their host over half a minute, and using it again then costs ten
// times as much. A trial that came soon after a large one would write to the page cache more cheaply than the others.
const SECONDS_PER_GIGABYTE = 8;
const LONGEST_SECONDS = 32;

let settledAtMs = 0;

const freeGigabytes = () => Number(/MemFree:\s+(\d+)/.exec(readFileSync('/proc/meminfo', 'utf8'))![1]) / 2 ** 20;

/** Runs a trial's clean-up, and notes how much memory that frees. */
export async function freeing(cleanUp: () => Promise<void>) {
  const before = freeGigabytes();
  await cleanUp();
  settledAtMs = performance.now() + 1000 * Math.min(LONGEST_SECONDS, SECONDS_PER_GIGABYTE * (freeGigabytes() - before));
}

/** Waits until a trial with this warm-up can gain nothing from the one before it. */
export const settled = (warmUpSeconds: number) =>
  setTimeout(Math.max(0, settledAtMs - performance.now() - 1000 * warmUpSeconds));
