import { spawnSync } from 'node:child_process';
import { runTool } from './cache';

const MARK = 'BENCH_IS_ISOLATED';
const UNSHARE = ['unshare', '--map-root-user', '--net', '--uts'];
/** RocketMQ looks up its host's name, and no name server can be reached from in there. */
const SET_UP = 'ip link set lo up && hostname localhost';

export const isIsolated = () => MARK in process.env;

/** Runs this command again in a network namespace that has only loopback, and exits as it does. */
export function rerunIsolated(): never {
  const env = { ...process.env, [MARK]: '1', PATH: `${process.env.PATH}:/usr/sbin:/sbin` };
  runTool('util-linux and iproute2', [...UNSHARE, 'sh', '-c', SET_UP], env);
  const again = [process.execPath, ...process.execArgv, ...process.argv.slice(1)];
  const [program, ...args] = [...UNSHARE, 'sh', '-c', `${SET_UP} && exec "$@"`, 'sh', ...again];
  process.exit(spawnSync(program, args, { stdio: 'inherit', env }).status ?? 1);
}
