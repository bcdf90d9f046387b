import { isIP } from 'node:net';
import type { RedisOptions } from 'ioredis';
import { HoldMQError } from '../../protocol/errors';

const DEFAULT_PORT = 6379;

export interface RedisAddress extends Pick<RedisOptions, 'username' | 'password' | 'tls'> {
  readonly host: string;
  readonly port: number;
  readonly db: number;
}

/** A "%" that starts no escape is taken as typed. */
function unescape(text: string): string | undefined {
  try {
    return decodeURIComponent(text) || undefined;
  } catch {
    return text;
  }
}

/**
 * Reads `redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DB]`. The password runs to the last "@", so one that has "/", "#"
 * or "@" in it works unescaped. Errors never show the text.
 */
export function parseRedisUrl(text: string): RedisAddress {
  const pattern = /^(rediss?):\/\/(?:(?:([^:]*):)?(.*)@)?(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::(\d{1,5}))?(?:\/(\d*))?$/i;
  const [, scheme, user = '', password = '', bracketed, plain, port = DEFAULT_PORT, db] =
    pattern.exec(text.trim()) ?? [];
  const host = bracketed ?? plain;
  if (host === undefined || Number(port) > 65_535) {
    const remedy =
      'Write redis://:PASSWORD@HOST:6379/0, or rediss://… for TLS. The password, port and /0 may be left out.';
    throw new HoldMQError('INVALID_CONFIG', 'The Redis URL is not valid.', remedy);
  }
  const tls = scheme?.toLowerCase() === 'rediss' ? { servername: isIP(host) ? undefined : host } : undefined;
  return { host, port: Number(port), db: Number(db ?? 0), username: unescape(user), password: unescape(password), tls };
}
