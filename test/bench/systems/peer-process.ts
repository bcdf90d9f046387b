import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer, type AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

export async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}

/** Starts another product's server in a fresh directory, and waits until its output matches `ready`. */
export async function startPeer(command: (directory: string) => string[], ready: RegExp, env: Record<string, string>) {
  const directory = mkdtempSync(join(tmpdir(), 'holdmq-bench-'));
  const [program, ...args] = command(directory);
  const child = spawn(program, args, { cwd: directory, env: { ...process.env, ...env } });
  const kill = () => child.kill('SIGKILL');
  process.once('exit', kill);
  let output = '';
  await new Promise<void>((resolve, reject) => {
    for (const stream of [child.stdout, child.stderr]) {
      stream.on('data', (chunk) => ready.test((output = (output + chunk).slice(-4000))) && resolve());
    }
    child.once('error', (cause) => reject(new Error(`Install ${program}, or leave it out with --systems.`, { cause })));
    child.once('exit', () => reject(new Error(`${program} ended:\n${output}`)));
  });
  return {
    pid: child.pid!,
    async stop() {
      process.off('exit', kill);
      if (kill()) await once(child, 'close');
      rmSync(directory, { recursive: true, force: true });
    },
  };
}
