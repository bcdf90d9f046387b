import { TestCluster } from '../../support/cluster';
import type { System } from '../system';
import { JVM_WARM_UP_SECONDS, SDK } from './java';

/** RocketMQ's Java SDK, through a sidecar. All three of HoldMQ's processes are counted. */
export const javaSdkOnHoldmq: System = {
  supports: ({ keys, tls }) => keys === 0 && !tls,
  warmUpSeconds: JVM_WARM_UP_SECONDS,
  prepare: SDK.prepare,
  async start({ queues }, env) {
    const cluster = new TestCluster();
    const servers = [await cluster.addNamesrv(), await cluster.addBroker([], { env }), await cluster.addSidecar()];
    return {
      pids: servers.map(({ pid }) => pid),
      endpoint: { address: cluster.sidecars[0].address, topic: await cluster.createTopic({ queues }) },
      driver: SDK.driver(cluster.directory),
      stop: () => cluster.destroy(),
    };
  },
};
