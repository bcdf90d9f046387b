import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { startBroker, type BrokerOptions } from '../../../services/broker/broker';
import { startNamesrv } from '../../../services/namesrv/namesrv';
import { Channel } from '../../../services/runtime/rpc/channel';
import { ClientSecurity } from '../../../services/runtime/security/client-security';
import { ServerSecurity } from '../../../services/runtime/security/server-security';
import type { RunningService } from '../../../services/runtime/service';
import { testEnvironment } from '../environment';
import { eventually } from '../eventually';
import { FakeClock } from '../fake-clock';
import { WireClient } from './broker-client';
import type { WireMember } from './wire-member';

const listen = { host: '127.0.0.1', port: 0 };

/**
 * A real namesrv and a real broker in the test's process, reached over gRPC. The broker's clock stands still unless the
 * test moves it, so whatever the broker does meanwhile, it does without a timer.
 */
export class BrokerRig {
  readonly clock = new FakeClock(Date.now());
  readonly environment = testEnvironment({ clock: this.clock });
  readonly directory = mkdtempSync(join(tmpdir(), 'holdmq-broker-'));
  readonly dataDir = join(this.directory, 'data');
  readonly fatal: unknown[] = [];
  service: RunningService;
  broker: WireClient;
  namesrv: WireClient;
  #namesrv: RunningService;
  readonly #channels: Channel[] = [];

  async start(options: Partial<BrokerOptions> = {}) {
    const security = new ServerSecurity({}, this.environment);
    if (!this.#namesrv) {
      this.#namesrv = await startNamesrv({ listen, security }, testEnvironment({ clock: new FakeClock(Date.now()) }));
      this.namesrv = this.connect(this.#namesrv.address);
    }
    const own = { name: 'a', dataDir: this.dataDir, onFatal: (error) => this.fatal.push(error) };
    const link = { namesrv: [this.#namesrv.address], clientSecurity: new ClientSecurity({}) };
    this.service = await startBroker({ listen, security, ...own, ...link, ...options }, this.environment);
    await eventually(() => expect(this.service.whyNotReady()).toBeUndefined());
    this.broker = this.connect();
    return this;
  }

  async restart(options: Partial<BrokerOptions> = {}) {
    await this.service.stop();
    return this.start(options);
  }

  connect(address = this.service.address, security = {}) {
    const peer = { name: 'the server', addresses: [address], remedy: '', security: new ClientSecurity(security) };
    this.#channels.push(new Channel({ ...peer, connectTimeoutMs: 60_000 }, testEnvironment()));
    return new WireClient(this.#channels.at(-1));
  }

  createTopic = (topic: string, settings = {}) => this.namesrv.call('CreateTopic', { topic, settings });

  /** Resolves with what a `Join` needs. */
  async subscribe(group: string, topic: string, { filter = undefined, ...rest } = {}) {
    await this.namesrv.call('EnsureSubscription', { group, topic, filter, ...rest });
    return { group, topic, filter };
  }

  held = (count: number) => eventually(async () => expect(await this.broker.heldPulls()).toBe(count));

  /** Closes a member's stream, and waits until the broker has seen that, which ends the stream's held read. */
  async disconnect({ consumer }: WireMember) {
    const others = await this.broker.heldPulls();
    void consumer.pull({ topic: 't', queueId: 3, holdMs: 60_000 });
    await this.held(others + 1);
    consumer.stream.cancel();
    await this.held(others);
  }

  /** Moves the clock, while these members keep their sessions alive. */
  async advance(byMs: number, ...members: WireMember[]) {
    for (let leftMs = byMs; leftMs > 0; leftMs -= 5000) {
      await Promise.all(members.map((member) => member.ping()));
      this.clock.advance(Math.min(leftMs, 5000));
    }
  }

  /** Changes a byte of this text in the log. */
  damage(text: string) {
    const log = join(this.dataDir, 'commitlog');
    for (const name of readdirSync(log)) {
      const bytes = readFileSync(join(log, name));
      const at = bytes.indexOf(text);
      if (at >= 0) writeFileSync(join(log, name), bytes.fill(0, at, at + 1));
    }
  }

  async destroy() {
    for (const channel of this.#channels) channel.close();
    // A sync that was deferred waits for the clock.
    this.clock.advance(5);
    try {
      await this.service?.stop();
    } finally {
      await this.#namesrv?.stop();
      rmSync(this.directory, { recursive: true, force: true });
    }
  }
}

/** Gives each test of the file a rig of its own, with the topic "t", and fails one in which the broker had a fault. */
export function rigForEachTest(use: (rig: BrokerRig) => void) {
  let rig: BrokerRig;
  beforeEach(async () => {
    use((rig = new BrokerRig()));
    await rig.start();
    await rig.createTopic('t', { queues: 4 });
  });
  afterEach(async () => {
    await rig.destroy();
    expect([...rig.fatal, ...rig.environment.logs.filter(({ level }) => level === 'error')]).toEqual([]);
  });
}
