import { setTimeout } from 'node:timers/promises';

/** Repeats `check` until it stops throwing. The time is only a bound on hangs. */
export async function eventually<T>(check: () => T | Promise<T>, timeoutMs = 60_000): Promise<T> {
  const endsAtMs = performance.now() + timeoutMs;
  for (let waitMs = 2; ; waitMs = Math.min(100, waitMs * 2)) {
    try {
      return await check();
    } catch (error) {
      if (performance.now() > endsAtMs) throw error;
    }
    await setTimeout(waitMs);
  }
}
