import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { createInterface } from 'node:readline';

/** Runs one of the consumer programs beside this file. It ends when its standard input does. */
export function startWorker(name: 'crashing' | 'blocking', args: (string | number)[], lines: string[] = []) {
  const program = join(__dirname, `${name}-worker.js`);
  const child = spawn(process.execPath, [program, ...args.map(String)], { stdio: ['pipe', 'pipe', 'ignore'] });
  createInterface({ input: child.stdout }).on('line', (line) => lines.push(line));
  const ended = once(child, 'close');
  return { lines, ended, stop: () => (child.stdin.destroy(), ended) };
}
