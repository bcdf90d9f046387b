import type { Sample } from './trial';

/** What `--json` saves: every sample, so that tables and charts can be made again without measuring. */
export interface Results {
  command: string;
  machine: string;
  runs: number;
  seconds: number;
  /** By workload, then by system. */
  samples: Record<string, Record<string, Sample[]>>;
}

export function median(values: number[]) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[sorted.length >> 1] + sorted[(sorted.length - 1) >> 1]) / 2;
}

export const whole = (value: number) => Math.round(value).toLocaleString('en');

const RATE = { field: 'perSecond', unit: 'msg/s', show: whole } as const;
const LATENCY = { field: 'p50Ms', unit: 'p50 ms', show: (ms: number) => ms.toFixed(2) } as const;

/** Each phase of a workload, with the figure that it is judged by and a row for each system. */
export function phasesOf(samplesBySystem: Record<string, Sample[]>) {
  const all = Object.values(samplesBySystem).flat();
  return [...new Set(all.map(({ phase }) => phase))].map((phase) => ({
    phase,
    isTimed: all[0].p50Ms !== undefined,
    ...(all[0].p50Ms === undefined ? RATE : LATENCY),
    rows: Object.entries(samplesBySystem).map(([system, samples]) => ({
      system,
      of: (field: Exclude<keyof Sample, 'phase'>) => samples.filter((s) => s.phase === phase).map((s) => s[field]!),
    })),
  }));
}
