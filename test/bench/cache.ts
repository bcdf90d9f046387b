import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';

/** Where the benchmark keeps what it downloads and builds. Git ignores it. */
export const inCache = (name: string) => join(__dirname, '../../.cache', name);

/** Has `fill` make that directory, unless it is there. One that was interrupted is made again. */
export function ensureCached(directory: string, fill: (directory: string) => void) {
  if (existsSync(directory)) return;
  console.error(`Making ${directory}`);
  const partial = `${directory}.partial`;
  rmSync(partial, { recursive: true, force: true });
  mkdirSync(partial, { recursive: true });
  fill(partial);
  renameSync(partial, directory);
}

/** Runs a program to its end. `product` is what to install in order to have it. */
export function runTool(product: string, [program, ...args]: string[], env: Record<string, string> = {}) {
  const { error, status, stdout, stderr } = spawnSync(program, args, { env: { ...process.env, ...env } });
  if (error) throw new Error(`Could not run ${program}. Install ${product}.`, { cause: error });
  if (status !== 0) throw new Error(`${program} failed:\n${stdout}${stderr}`);
  return `${stdout}${stderr}`;
}
