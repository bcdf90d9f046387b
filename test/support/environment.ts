import { systemClock, type Clock } from '../../services/runtime/clock';
import type { Logger } from '../../services/runtime/logger';
import { systemRandom, type Random } from '../../services/runtime/random';
import { grpcNetwork } from '../../services/runtime/rpc/grpc-network';

/** Repeatable randomness: a counter put through an integer hash. */
export function seededRandom(seed: number): Random {
  let counter = Math.imul(seed, 0x2c9277b5);
  const next = () => {
    let mixed = (counter = (counter + 0x9e3779b9) | 0);
    mixed = Math.imul(mixed ^ (mixed >>> 16), 0x21f0aaad);
    mixed = Math.imul(mixed ^ (mixed >>> 15), 0x735a2d97);
    return (mixed ^ (mixed >>> 15)) >>> 0;
  };
  const hex = () => next().toString(16).padStart(8, '0');
  return { fraction: () => next() / 2 ** 32, id: () => (hex() + hex() + hex()).slice(0, 20) };
}

export interface LogEntry {
  level: keyof Logger;
  message: string;
  fields: Record<string, unknown>;
}

/** An environment whose log can be read back. */
export function testEnvironment<C extends Clock>({ clock = systemClock as C, random = systemRandom } = {}) {
  const logs: LogEntry[] = [];
  const at = (level: keyof Logger) => (fields: object, message: string) =>
    void logs.push({ level, message, fields: { ...fields } });
  const logger: Logger = { debug: () => {}, info: at('info'), warn: at('warn'), error: at('error') };
  return { clock, random, network: grpcNetwork, logger, logs };
}
