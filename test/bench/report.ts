import Table from 'cli-table3';
import type { Sample } from './trial';

function median(values: number[]) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[sorted.length >> 1] + sorted[(sorted.length - 1) >> 1]) / 2;
}

const whole = (value: number) => Math.round(value).toLocaleString('en');

/** A table for each phase of a workload. The ratio is the first system's figure over this one's. */
export function report(workload: string, samplesBySystem: Map<string, Sample[]>) {
  const phases = new Set([...samplesBySystem.values()].flat().map(({ phase }) => phase));
  return [...phases].map((phase) => {
    const rows = [...samplesBySystem].map(([system, all]) => {
      const of = (field: keyof Sample) => all.filter((sample) => sample.phase === phase).map((s) => s[field] as number);
      return { system, of };
    });
    const timed = rows[0].of('p50Ms')[0] !== undefined;
    const [field, show] = timed ? (['p50Ms', (ms: number) => ms.toFixed(2)] as const) : (['perSecond', whole] as const);
    const head = [`${workload}: ${phase}`, timed ? 'p50 ms' : 'msg/s', 'spread', 'ratio', ...(timed ? ['p99 ms'] : [])];
    const table = new Table({
      head: [...head, 'server µs/msg', 'peak RSS MB'],
      style: { head: [], border: [], compact: true },
    });
    for (const { system, of } of rows) {
      table.push([
        system,
        show(median(of(field))),
        `${show(Math.min(...of(field)))} to ${show(Math.max(...of(field)))}`,
        (median(rows[0].of(field)) / median(of(field))).toFixed(2),
        ...(timed ? [show(median(of('p99Ms')))] : []),
        median(of('serverCpuMicros')).toFixed(1),
        whole(median(of('peakRssBytes')) / 1e6),
      ]);
    }
    return table.toString();
  });
}
