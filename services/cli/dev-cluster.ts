import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { startBroker } from '../broker/broker';
import { Admin } from '../client/admin/admin';
import type { Hooks } from '../client/hooks/hooks';
import { startConsole } from '../console/console';
import { startSidecar } from '../consumer-sidecar/sidecar';
import { startNamesrv } from '../namesrv/namesrv';
import type { RetryPolicy } from '../protocol/generated/wire';
import { formatAddress, isEveryInterface, parseAddress, type Address } from '../runtime/address';
import { sleep } from '../runtime/clock';
import { ClientSecurity } from '../runtime/security/client-security';
import type { RunningService } from '../runtime/service';
import type { ServiceContext } from './run-service';

const READY_CHECK_MS = 10;

export interface DevOptions {
  readonly host: string;
  /** Further brokers take the ports after the first one's. 0 is any free port. */
  readonly ports: Readonly<Record<'namesrv' | 'broker' | 'sidecar' | 'console', number>>;
  readonly brokers: number;
  readonly dataDir: string;
  readonly topics: readonly string[];
  readonly retry: Partial<RetryPolicy>;
  readonly hooks: Hooks[];
}

export interface DevCluster extends RunningService {
  readonly addresses: Readonly<Record<'namesrv' | 'sidecar' | 'console', string> & { brokers: string[] }>;
}

/** At least as many as the directory has data for, or some messages would be out of reach. */
function brokerNames({ brokers, dataDir }: DevOptions): string[] {
  const names: string[] = [];
  const next = (): string => `broker-${names.length}`;
  while (names.length < brokers || existsSync(join(dataDir, next()))) names.push(next());
  return names;
}

/** Every service in one process. */
export async function startDevCluster(options: DevOptions, context: ServiceContext): Promise<DevCluster> {
  const { environment, security, onFatal } = context;
  const { host, ports, hooks } = options;
  const ownHost = isEveryInterface(host) ? '127.0.0.1' : host;
  const at = (port: number): Address => ({ host, port });
  const services: RunningService[] = [];
  const whyNotReady = (): string | undefined => services.map((service) => service.whyNotReady()).find(Boolean);

  async function add(starting: Promise<RunningService>): Promise<string> {
    services.push(await starting);
    return formatAddress({ host: ownHost, port: parseAddress(services.at(-1)!.address).port });
  }

  async function stop(): Promise<void> {
    for (const service of services.splice(0).reverse()) await service.stop();
  }

  async function addBroker(name: string, index: number, namesrv: string): Promise<string> {
    const place = { listen: at(ports.broker && ports.broker + index), advertise: { host: ownHost, port: 0 } };
    const link = { namesrv: [namesrv], clientSecurity: new ClientSecurity({}) };
    const dataDir = join(options.dataDir, name);
    return add(startBroker({ name, dataDir, ...place, ...link, security, onFatal }, environment));
  }

  try {
    const rules = { autoCreateTopics: true, defaultRetry: options.retry };
    const namesrv = await add(startNamesrv({ listen: at(ports.namesrv), security, ...rules }, environment));
    const brokers: string[] = [];
    for (const name of brokerNames(options)) brokers.push(await addBroker(name, brokers.length, namesrv));
    // A topic's order keys are spread over the brokers that have registered when it is made.
    while (whyNotReady()) await sleep(environment.clock, READY_CHECK_MS);
    const connection = { namesrv, logger: environment.logger };
    await createTopics(new Admin(connection), options.topics);
    const sidecar = await add(startSidecar({ listen: at(ports.sidecar), security, connection, hooks }, environment));
    const web = await add(startConsole({ listen: at(ports.console), security, connection }, environment));
    return { address: sidecar, addresses: { namesrv, brokers, sidecar, console: web }, whyNotReady, stop };
  } catch (error) {
    await stop();
    throw error;
  }
}

async function createTopics(admin: Admin, topics: readonly string[]): Promise<void> {
  try {
    for (const topic of topics) await admin.topics.create(topic);
  } finally {
    await admin.close();
  }
}
