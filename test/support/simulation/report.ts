import { inspect } from 'node:util';
import type { World } from './world';

const words = (fields: object) =>
  Object.entries(fields)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => `${name}=${typeof value === 'string' ? value : JSON.stringify(value)}`)
    .join(' ');

/** The history and every node's log, merged by time, a line each. */
export function transcriptOf({ events, logs }: World) {
  const lines = [
    ...events.map(({ atMs, by, type, ...fields }) => ({ atMs, by, text: `${type.padEnd(10)} ${words(fields)}` })),
    ...logs.map(({ atMs, by, level, message, fields }) => ({
      atMs,
      by,
      text: `[${level}] ${message} ${words(fields)}`,
    })),
  ];
  return lines
    .sort((a, b) => a.atMs - b.atMs)
    .map(({ atMs, by, text }) => `${(atMs / 1000).toFixed(4).padStart(9)} ${by.padEnd(10)} ${text}`)
    .join('\n');
}

export const describeFindings = (findings: object) => inspect(findings, { depth: 6, breakLength: 200, compact: 3 });
