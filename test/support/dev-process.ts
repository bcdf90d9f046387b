import { once } from 'node:events';
import { createInterface } from 'node:readline';
import type { ChildProcessWithoutNullStreams } from 'node:child_process';

export const ANY_FREE_PORTS = ['namesrv', 'broker', 'sidecar', 'console'].flatMap((name) => [
  `--${name}-listen-port`,
  '0',
]);

/** Waits until a `holdmq dev --json` is ready, and gives its addresses. */
export async function whenDevIsReady(child: ChildProcessWithoutNullStreams) {
  const closed = once(child, 'close');
  const errors = child.stderr.toArray().then((chunks) => chunks.join(''));
  const [line] = await Promise.race([
    once(createInterface({ input: child.stdout }), 'line'),
    closed.then(async () => Promise.reject(new Error(await errors))),
  ]);
  return {
    ...(JSON.parse(line) as { namesrv: string; brokers: string[]; sidecar: string; console: string; dataDir: string }),
    /** SIGTERM. */
    async stop() {
      child.kill();
      return { code: (await closed)[0], stderr: await errors };
    },
  };
}
