import { TestCluster } from '../../support/cluster';
import { nodeDriver, type System } from '../system';

/** namesrv runs too, and is counted, but no message passes through it. */
export const holdmq = (flush: 'sync' | 'async'): System => ({
  supports: ({ tls }) => !tls,
  async start({ queues }, env) {
    const cluster = new TestCluster();
    const servers = [await cluster.addNamesrv(), await cluster.addBroker(['--flush', flush], { env })];
    return {
      pids: servers.map(({ pid }) => pid),
      endpoint: { namesrv: cluster.namesrv, topic: await cluster.createTopic({ queues }) },
      driver: nodeDriver('holdmq'),
      stop: () => cluster.destroy(),
    };
  },
});
