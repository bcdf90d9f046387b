import type { HoldMQError } from '../protocol/errors';
import type { RegisterBrokerRequestInput, RegisterBrokerResponse, Specs } from '../protocol/generated/wire';
import { NAMESRV_SERVICE } from '../protocol/services';
import { TIMING } from '../protocol/timing';
import { finishesWithin, type Timer } from '../runtime/clock';
import { deferred, type Deferred } from '../runtime/deferred';
import { Channel, type ClientStream } from '../runtime/rpc/channel';
import { PersistentStream } from '../runtime/rpc/persistent-stream';
import type { ClientSecurity } from '../runtime/security/client-security';
import type { BrokerContext } from './broker-context';

/** How long a stopping broker waits for namesrv to take its last status. */
const FAREWELL_MS = 1000;

type Link = ClientStream<RegisterBrokerRequestInput>;

export interface RegistrationOptions {
  readonly namesrv: readonly string[];
  readonly security: ClientSecurity;
  /** The `host:port` that clients are to dial. */
  readonly address: string;
  readonly onSpecsChanged: () => void;
  readonly onFatal: (error: unknown) => void;
}

/** The broker's link to namesrv: its status goes up, and newer specs come down. */
export class Registration {
  readonly #channel: Channel;
  readonly #stream: PersistentStream<RegisterBrokerRequestInput, RegisterBrokerResponse>;
  readonly #heartbeat: Timer;
  /** The stream, once it has had its first frame. */
  #link: Link | undefined;
  #caughtUp = false;
  #everCaughtUp = false;
  #failure: HoldMQError | undefined;
  #leaving = false;
  #closed: Deferred<void> | undefined;

  constructor(
    private readonly options: RegistrationOptions,
    private readonly context: BrokerContext,
  ) {
    const { namesrv: addresses, security } = options;
    const remedy = 'Start namesrv, or correct --namesrv.';
    this.#channel = new Channel({ name: 'namesrv', addresses, remedy, security }, context);
    this.#stream = new PersistentStream(
      () => this.#channel,
      NAMESRV_SERVICE.RegisterBroker,
      {
        onOpen: (link) => void this.#introduce(link).catch(options.onFatal),
        onFrame: ({ specs }) => void this.#adopt(specs).catch(options.onFatal),
        onClose: (error) => this.#onClose(error),
      },
      context,
    );
    this.#heartbeat = context.clock.every(TIMING.heartbeatMs, () => this.report());
    this.#stream.dial();
  }

  /** A broker that has registered once stays ready without namesrv, since its clients keep their routes. */
  whyNotReady(): string | undefined {
    if (this.#everCaughtUp && this.#failure?.code !== 'BROKER_TWIN') return undefined;
    return `It is not registered with namesrv. ${this.#failure?.message ?? ''}`.trim();
  }

  /** Sends the status, unless namesrv is behind in reading. */
  report(): void {
    if (!this.#link?.congested) this.#send();
  }

  leaveWriteRoutes(): void {
    this.#leaving = true;
    this.#send();
  }

  /** Gives namesrv the log's last position, by which it would know a volume that was put back to before it. */
  async stop(): Promise<void> {
    this.#heartbeat.cancel();
    this.#closed = deferred();
    if (this.#link) {
      this.#send();
      this.#link.end();
      await finishesWithin(this.context.clock, FAREWELL_MS, this.#closed.promise);
    }
    this.#stream.stop();
    this.#channel.close();
  }

  #send(specs?: Specs): void {
    const { name, store } = this.context;
    const { id: storeId, runId, runNumber, startPosition, syncedPosition: logPosition } = store;
    const writable = !this.#leaving && !store.full;
    const { address } = this.options;
    const status = { name, address, storeId, runId, runNumber, startPosition, logPosition, writable };
    this.#link?.send({ status, specs });
  }

  async #introduce(link: Link): Promise<void> {
    const { store } = this.context;
    const specs = store.specs.all();
    await store.synced();
    if (link !== this.#stream.current) return;
    this.#link = link;
    this.#send(specs);
  }

  async #adopt(specs: Specs | null): Promise<void> {
    const { logger, store } = this.context;
    const link = this.#link;
    if (this.#closed) return;
    if (specs) {
      store.applySpecs(specs);
      this.options.onSpecsChanged();
      await store.synced();
    }
    if (link !== this.#link) return;
    this.#send(specs ?? undefined);
    if (this.#caughtUp) return;
    this.#caughtUp = this.#everCaughtUp = true;
    this.#failure = undefined;
    store.allowRetention(true);
    logger.info({ advertised: this.options.address }, 'Registered with namesrv');
  }

  #onClose(error: HoldMQError | undefined): void {
    this.#link = undefined;
    if (this.#closed) return this.#closed.resolve();
    // A group that subscribes meanwhile must find the messages still there.
    this.context.store.allowRetention(false);
    this.#caughtUp = false;
    if (error && error.code !== this.#failure?.code) {
      this.context.logger.warn(
        { code: error.code, reason: error.message },
        'Not registered with namesrv; trying again',
      );
    }
    this.#failure = error ?? this.#failure;
  }
}
