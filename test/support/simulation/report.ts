import { inspect } from 'node:util';
import type { found, Run, Trace } from '../load/check-history';
import type { World } from './world';

const seconds = (atMs: number) => (atMs / 1000).toFixed(4);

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
    .map(({ atMs, by, text }) => `${seconds(atMs).padStart(9)} ${by.padEnd(10)} ${text}`)
    .join('\n');
}

/** A message, a run or a pair of runs, by the names that find it in the transcript. */
function nameOf(subject: Trace | Run | Run[]): string {
  if (Array.isArray(subject)) return subject.map(nameOf).join('\n    beside ');
  const { id, key, run, epoch, outcome } = subject as Trace & Run;
  return `${seconds(subject.atMs)} ${words({ id, key, run, epoch, outcome })}`;
}

export function describeFindings({ stopped, ...kinds }: Record<string, unknown>) {
  const lines = Object.entries(kinds as ReturnType<typeof found>).flatMap(([kind, { count, first }]) => [
    `${kind}: ${count}`,
    ...first.map((each) => `  ${nameOf(each as Run)}`),
  ]);
  return [...(stopped ? [`stopped: ${inspect(stopped)}`] : []), ...lines].join('\n');
}
