/** The times that brokers, namesrv and clients must agree on. */
export const TIMING = {
  /** How often a broker or a consumer speaks on an idle stream. */
  heartbeatMs: 2000,
  /** A peer that is silent this long loses its registration, membership and leases. */
  silenceMs: 10_000,
  /** How long a lease waits for its owner after the stream closed. */
  reclaimAfterCloseMs: 1500,
  /** How long a lease waits for its owner after the broker restarted. */
  reclaimAfterRestartMs: 5000,
  /** How long an emptied registry announces no removals. */
  registryGraceMs: 10_000,
} as const;
