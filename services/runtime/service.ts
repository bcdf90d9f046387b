/** A started namesrv, broker, sidecar or console. */
export interface RunningService {
  /** The `host:port` that it listens on, with the real port if it was given 0. */
  readonly address: string;
  /** Why it should get no traffic yet, or undefined if it is ready. */
  whyNotReady(): string | undefined;
  /** Finishes what it has accepted and frees all that it holds. */
  stop(): Promise<void>;
}
