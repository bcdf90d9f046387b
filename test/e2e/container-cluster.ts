import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import {
  GenericContainer,
  getContainerRuntimeClient,
  Network,
  Wait,
  type StartedNetwork,
  type StartedTestContainer,
} from 'testcontainers';
import { eventually } from '../support/eventually';
import { IMAGES } from '../support/images';
import { History } from '../support/load/history';

const NAMESRV = 'namesrv-0:9876,namesrv-1:9876';
/** Inside the package, where `require('holdmq')` and its dependencies are found. */
const APP_DIRECTORY = '/opt/holdmq/load';
const PROBE = "fetch('http://127.0.0.1:9090/readyz').then(({ ok }) => process.exit(ok ? 0 : 1))";
const STOP_TIMEOUT_SECONDS = 90;

const SERVICES = {
  'namesrv-0': 'namesrv --listen 0.0.0.0:9876',
  'namesrv-1': 'namesrv --listen 0.0.0.0:9876',
  'broker-0': 'broker --listen 0.0.0.0:10911 --data-dir /data --name broker-0 --advertise broker-0:10911',
  'broker-1': 'broker --listen 0.0.0.0:10911 --data-dir /data --name broker-1 --advertise broker-1:10911',
  'sidecar-0': 'sidecar --listen 0.0.0.0:8081',
  'sidecar-1': 'sidecar --listen 0.0.0.0:8081',
};

/** Those with no sidecar use the library. */
export const APPS: Record<string, { role: string; sidecar?: string }> = {
  'producer-0': { role: 'producer' },
  'producer-1': { role: 'producer', sidecar: 'sidecar-0' },
  'consumer-0': { role: 'consumer' },
  'consumer-1': { role: 'consumer', sidecar: 'sidecar-0' },
  'consumer-2': { role: 'consumer', sidecar: 'sidecar-1' },
};

export const CONTAINER_NAMES = ['redis', ...Object.keys(SERVICES), ...Object.keys(APPS)];

/** It can write only to the image's volume, /data. */
class ConfinedContainer extends GenericContainer {
  constructor() {
    super(IMAGES.holdmq);
    this.hostConfig.ReadonlyRootfs = true;
    this.withDroppedCapabilities('ALL');
  }
}

/** Redis, two namesrv, two brokers, two sidecars and five applications, each in a container that can be harmed. */
export class ContainerCluster {
  readonly #directory = mkdtempSync(join(tmpdir(), 'holdmq-'));
  readonly history = new History(join(this.#directory, 'history.jsonl'));
  readonly #containers = new Map<string, StartedTestContainer>();
  #network: StartedNetwork;

  get started() {
    return [...this.#containers.keys()];
  }

  async start() {
    this.#network = await new Network().start();
    const redis = ['redis-server', '--save', '', '--protected-mode', 'no'];
    await this.#add('redis', new GenericContainer(IMAGES.redis).withCommand(redis));
    const environment = {
      HOLDMQ_INSECURE: 'true',
      HOLDMQ_HTTP: '127.0.0.1:9090',
      HOLDMQ_NAMESRV: NAMESRV,
      HOLDMQ_REDIS: 'redis://redis:6379',
    };
    for (const [name, command] of Object.entries(SERVICES)) {
      await this.#add(name, new ConfinedContainer().withCommand(command.split(' ')).withEnvironment(environment));
    }
    await Promise.all(Object.keys(SERVICES).map((name) => this.ready(name)));
    await this.holdmq('topic', 'create', 'orders');
    await this.holdmq('group', 'create', 'billing', '--retry-delays', '50ms');
    for (const name of Object.keys(APPS)) await this.#add(name, this.#app(name));
  }

  /** Runs an operator's command, and gives what it printed. */
  holdmq = async (...args: string[]) => JSON.parse(await this.#exec('namesrv-0', ['holdmq', ...args, '--json']));

  async ready(name: string) {
    if (name in SERVICES) await eventually(() => this.#exec(name, ['node', '-e', PROBE]), 90_000);
  }

  /** Each does its harm, and gives what ends it. */
  readonly faults = {
    kill: async (name: string) => {
      const container = await this.#docker(name);
      await container.kill();
      await container.wait();
      return () => container.start();
    },
    pause: async (name: string) => {
      const container = await this.#docker(name);
      await container.pause();
      return () => container.unpause();
    },
    /** No connection is closed: packets just vanish. It may come back with another address. */
    disconnect: async (name: string) => {
      const network = (await getContainerRuntimeClient()).network.getById(this.#network.getId());
      const Container = this.#containers.get(name)!.getId();
      await network.disconnect({ Container });
      return () => network.connect({ Container, EndpointConfig: { Aliases: [name] } });
    },
    stop: async (name: string) => {
      const container = await this.#docker(name);
      await container.stop({ t: STOP_TIMEOUT_SECONDS });
      return () => container.start();
    },
  };

  /** Nothing restarts a container, so one that has crashed shows here. */
  async stateOf(name: string) {
    const { Running, ExitCode } = (await (await this.#docker(name)).inspect()).State;
    return Running ? 'running' : `ended with ${ExitCode}`;
  }

  /** What it has printed, in all its lives. */
  async logOf(name: string) {
    const framed = await (await this.#docker(name)).logs({ stdout: true, stderr: true, timestamps: true });
    let text = '';
    // Each frame has a header of 8 bytes, which ends with its length.
    for (let at = 0; at < framed.length;)
      text += framed.toString('utf8', at + 8, (at += 8 + framed.readUInt32BE(at + 4)));
    return text;
  }

  async destroy() {
    await Promise.all([...this.#containers.values()].map((container) => container.stop({ timeout: 0 })));
    await this.#network?.stop();
    rmSync(this.#directory, { recursive: true });
  }

  #app(name: string) {
    const { role, sidecar } = APPS[name];
    const route = sidecar ? { sidecar: `${sidecar}:8081` } : { namesrv: NAMESRV };
    const settings = { name, role, ...route, topic: 'orders', group: 'billing', history: '/history', perSecond: 40 };
    return new GenericContainer(IMAGES.holdmq)
      .withBindMounts([
        { source: join(__dirname, '../support/load'), target: APP_DIRECTORY, mode: 'ro' },
        { source: this.history.path, target: '/history', mode: 'rw' },
      ])
      .withEntrypoint(['node', `${APP_DIRECTORY}/app.js`])
      .withCommand([JSON.stringify(settings)]);
  }

  async #add(name: string, container: GenericContainer) {
    // With an alias, testcontainers would join the default network too. A host name is resolved just as well.
    container.withNetwork(this.#network).withWaitStrategy(Wait.forAll([]));
    this.#containers.set(name, await container.withHostname(name).start());
  }

  async #docker(name: string) {
    return (await getContainerRuntimeClient()).container.getById(this.#containers.get(name)!.getId());
  }

  async #exec(name: string, command: string[]) {
    const { exitCode, stdout, output } = await this.#containers.get(name)!.exec(command);
    if (exitCode !== 0) throw new Error(`In ${name}, ${command.join(' ')} failed: ${output}`);
    return stdout;
  }
}
