import type { Workload } from './workloads';

/** What a driver is given, as JSON, in its last argument. */
export interface Job extends Workload {
  /** Whatever the system's client needs in order to connect. */
  endpoint: Record<string, string>;
  warmUpSeconds: number;
  seconds: number;
}

/** What a driver prints, as a line of JSON, when a measured phase begins and when it ends. */
export type DriverEvent =
  | { event: 'begin' }
  | { event: 'end'; phase: string; messages: number; seconds: number; cpuMs: number; p50Ms?: number; p99Ms?: number };

export interface StartedSystem {
  /** The server's processes, whose CPU time and memory are added up. */
  pids: number[];
  endpoint: Job['endpoint'];
  /** The command that puts load on it. It fails unless every message arrives. */
  driver: string[];
  stop(): Promise<void>;
}

export interface System {
  /** Whether it can be given this workload on equal terms. */
  supports(workload: Workload): boolean;
  /** How long it needs under load to reach its speed, if that is longer than usual. */
  warmUpSeconds?: number;
  /** It cannot be bound to loopback, so the benchmark must run in a network namespace of its own. */
  listensEverywhere?: boolean;
  /** Downloads and builds what is missing, or throws an error that says what to install. */
  prepare?(): void;
  /** Starts a fresh server. `env` must be in its environment: it carries the sync delay. */
  start(workload: Workload, env: Record<string, string>): Promise<StartedSystem>;
}

/** Unkeyed messages go to a queue in runs of this many, so that a server can write and deliver them together. */
export const RUN_LENGTH = 64;

/** The driver for a client in test/bench/clients. */
export const nodeDriver = (client: string) => [process.execPath, '--import', 'tsx', `${__dirname}/driver.ts`, client];
