// The programs that a simulated cluster's servers run.
import { startBroker, type BrokerOptions } from '../../../services/broker/broker';
import { startSidecar } from '../../../services/consumer-sidecar/sidecar';
import { serveRegistry, startNamesrv } from '../../../services/namesrv/namesrv';
import type { Registry } from '../../../services/namesrv/registry/registry';
import { ClientSecurity } from '../../../services/runtime/security/client-security';
import { ServerSecurity } from '../../../services/runtime/security/server-security';
import type { Process, Program } from './world';

const PORT = 9000;

export const addressOf = (host: string) => `${host}:${PORT}`;

const serving = (process: Process) => ({
  listen: { host: process.host, port: PORT },
  security: new ServerSecurity({ insecure: true }, process),
});

/** A registry that is given outlives it, as Redis would. Without one it forgets all when it ends. */
export const namesrvProgram =
  (registry?: Registry): Program =>
  (process) =>
    registry ? serveRegistry(registry, serving(process), process) : startNamesrv(serving(process), process);

export const brokerProgram =
  (options: Pick<BrokerOptions, 'name' | 'namesrv'> & Partial<BrokerOptions>): Program =>
  (process, { disk }) => {
    const onFatal = (err: unknown) => process.logger.error({ err }, 'The broker cannot go on');
    const own = { dataDir: disk, clientSecurity: new ClientSecurity({}), onFatal };
    return startBroker({ ...serving(process), ...own, ...options }, process);
  };

export const sidecarProgram =
  (namesrv: readonly string[]): Program =>
  (process) =>
    startSidecar({ ...serving(process), connection: { namesrv } }, process);
