import { HoldMQError, quote } from '../../protocol/errors';
import type { Notice } from '../../protocol/generated/wire';
import { TIMING } from '../../protocol/timing';
import type { Clock } from '../../runtime/clock';
import type { Cluster } from '../cluster/cluster';
import { ConsumeStream } from '../consume-stream';
import { Alarm } from './alarm';

/** A queue that is leased, or wanted, over a link. */
export interface Tenant {
  readonly leaseToken: string | undefined;
  onDisconnect(): void;
  /** Handlers may start again. */
  onTrusted(): void;
  /** The lease may have gone to another member. */
  onFenced(reason: HoldMQError): void;
  onNotice(notice: Notice): void;
}

/** A consumer's stream to one broker, and the fence around the leases that depend on it. */
export class BrokerLink {
  readonly stream: ConsumeStream;
  readonly tenants = new Set<Tenant>();
  /** Until this monotonic time the broker will not take the leases away for silence. Later, no handler may start. */
  trustedUntilMs = 0;
  /** Why the stream closed, until the broker is heard again. */
  trouble: HoldMQError | undefined;
  readonly #clock: Clock;
  readonly #alarm: Alarm;
  /** When running handlers are aborted. Infinity if that has been done, or the broker was never heard. */
  #fenceAtMs = Infinity;

  constructor(
    cluster: Cluster,
    private readonly broker: string,
    pullTimeoutMs: number,
    private readonly onFenced: (reason: HoldMQError) => void,
  ) {
    this.#clock = cluster.environment.clock;
    this.#alarm = new Alarm(this.#clock, () => this.#checkFence());
    this.stream = new ConsumeStream(cluster, broker, pullTimeoutMs, {
      onHeard: (sinceMs) => this.#heard(sinceMs),
      onClose: (error) => this.#lost(error),
      onNotice: (notice) => {
        for (const tenant of this.tenants) if (tenant.leaseToken === notice.leaseToken) tenant.onNotice(notice);
      },
    });
  }

  close(): void {
    this.#alarm.cancel();
    this.stream.close();
  }

  #heard(sinceMs: number): void {
    const lapsed = this.#clock.monotonicMs() >= this.trustedUntilMs;
    this.trouble = undefined;
    this.trustedUntilMs = this.#fenceAtMs = sinceMs + TIMING.silenceMs;
    this.#alarm.ringBy(this.#fenceAtMs);
    if (lapsed) for (const tenant of this.tenants) tenant.onTrusted();
  }

  #lost(error: HoldMQError): void {
    this.trouble = error;
    this.trustedUntilMs = 0;
    if (this.#fenceAtMs !== Infinity) {
      this.#fenceAtMs = Math.min(this.#fenceAtMs, this.#clock.monotonicMs() + TIMING.reclaimAfterCloseMs);
      this.#alarm.ringBy(this.#fenceAtMs);
    }
    for (const tenant of this.tenants) tenant.onDisconnect();
  }

  #checkFence(): void {
    if (this.#clock.monotonicMs() < this.#fenceAtMs) return this.#alarm.ringBy(this.#fenceAtMs);
    this.#fenceAtMs = Infinity;
    if (this.stream.goingAway) return;
    const cause = this.trouble?.message ?? 'If the broker is well, this process was frozen or too busy to speak.';
    const problem = `Broker ${quote(this.broker)} is out of touch, so its queues may have gone to another member.`;
    const reason = new HoldMQError('LEASE_LOST', problem, cause);
    this.onFenced(reason);
    for (const tenant of this.tenants) tenant.onFenced(reason);
  }
}
