import type { Cluster } from '../client/cluster/cluster';
import { messageOf } from '../protocol/errors';
import { NAMESRV_SERVICE } from '../protocol/services';
import { backoffMs } from '../runtime/backoff';
import type { Timer } from '../runtime/clock';

const ATTEMPT_TIMEOUT_MS = 5000;

/**
 * A sidecar is ready once namesrv has accepted its credentials and named a live broker. It then stays so, because
 * messages flow without namesrv.
 */
export class Readiness {
  whyNot: string | undefined = 'It has not reached namesrv yet.';
  #retry: Timer | undefined;
  #stopped = false;

  constructor(private readonly cluster: Cluster) {
    void this.#check(0);
  }

  stop(): void {
    this.#stopped = true;
    this.#retry?.cancel();
    this.whyNot = 'It is stopping.';
  }

  async #check(failures: number): Promise<void> {
    const { clock, random, logger } = this.cluster.environment;
    const whyNot = await this.cluster.namesrv
      .call(NAMESRV_SERVICE.DescribeCluster, {}, ATTEMPT_TIMEOUT_MS)
      .then(({ brokers }) => (brokers.some(({ up }) => up) ? undefined : 'No broker is up.'), messageOf);
    if (this.#stopped) return;
    if (whyNot !== undefined && whyNot !== this.whyNot) logger.info({ reason: whyNot }, 'Waiting for the cluster');
    this.whyNot = whyNot;
    if (whyNot) this.#retry = clock.after(backoffMs(random, failures + 1), () => void this.#check(failures + 1));
  }
}
