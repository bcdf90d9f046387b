import { Cluster, type ConnectionOptions } from '../client/cluster/cluster';
import type { Address } from '../runtime/address';
import type { Environment } from '../runtime/environment';
import { startRpcServer } from '../runtime/rpc/server';
import type { ServerSecurity } from '../runtime/security/server-security';
import type { RunningService } from '../runtime/service';
import { nativeService } from './native-service';
import { Readiness } from './readiness';
import { rocketmqService } from './rocketmq/messaging-service';
import { throwawayTls } from './rocketmq/throwaway-tls';
import { SidecarCore, type CoreOptions } from './sidecar-core';

export interface SidecarOptions extends CoreOptions {
  readonly listen: Address;
  /** With users, each caller is held to their own rights. Without, callers have the sidecar's. */
  readonly security: ServerSecurity;
  /** How the sidecar itself reaches the cluster. */
  readonly connection: ConnectionOptions;
}

export async function startSidecar(options: SidecarOptions, environment: Environment): Promise<RunningService> {
  const { listen, security, connection, ...settings } = options;
  const cluster = new Cluster(connection, environment);
  const core = new SidecarCore(cluster, settings);
  const services = [nativeService(core), rocketmqService(core, security, environment)];
  const serving = { listen, security, services, optionalTls: throwawayTls(environment.clock) };
  const server = await startRpcServer(serving, environment).catch(async (error: unknown) => {
    await core.stop();
    throw error;
  });
  const readiness = new Readiness(cluster);
  return {
    address: server.address,
    whyNotReady: () => readiness.whyNot,
    async stop() {
      readiness.stop();
      await core.stop();
      await server.stop();
      cluster.close();
    },
  };
}
