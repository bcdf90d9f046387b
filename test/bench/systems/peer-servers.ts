import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer, type AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

const START_TIMEOUT_MS = 120_000;

export async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}

/** Another product's servers, in a fresh directory. Neither outlives this process. */
export class PeerServers {
  readonly directory = mkdtempSync(join(tmpdir(), 'holdmq-bench-'));
  readonly #children: ChildProcess[] = [];

  constructor(private readonly env: Record<string, string>) {
    process.once('exit', this.#remove);
  }

  get pids() {
    return this.#children.map(({ pid }) => pid!);
  }

  /** Resolves when the server's output matches `ready`. */
  start([program, ...args]: string[], ready: RegExp) {
    const child = spawn(program, args, { cwd: this.directory, env: { ...process.env, ...this.env } });
    this.#children.push(child);
    let output = '';
    return new Promise<void>((resolve, reject) => {
      for (const stream of [child.stdout, child.stderr]) {
        stream.on('data', (chunk) => ready.test((output = (output + chunk).slice(-4000))) && resolve());
      }
      child.once('error', reject);
      child.once('close', () => reject(new Error(`${program} ended:\n${output}`)));
      setTimeout(() => reject(new Error(`${program} did not become ready:\n${output}`)), START_TIMEOUT_MS).unref();
    });
  }

  readonly stop = async () => {
    await Promise.all(this.#children.map((child) => child.kill('SIGKILL') && once(child, 'close')));
    process.off('exit', this.#remove);
    this.#remove();
  };

  readonly #remove = () => {
    for (const child of this.#children) child.kill('SIGKILL');
    rmSync(this.directory, { recursive: true, force: true, maxRetries: 3 });
  };
}
