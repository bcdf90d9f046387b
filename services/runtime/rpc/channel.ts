import { isIP } from 'node:net';
import { Client, connectivityState, status, type ClientDuplexStream, type StatusObject } from '@grpc/grpc-js';
import type { MethodDefinition } from '@grpc/proto-loader';
import { HoldMQError } from '../../protocol/errors';
import { LIMITS } from '../../protocol/limits';
import { parseAddress } from '../address';
import { backoffMs } from '../backoff';
import { sleep, type Timer } from '../clock';
import type { Environment } from '../environment';
import type { ClientSecurity } from '../security/client-security';
import { Outlet, type Sender } from './outlet';
import { RECEIVE_WINDOW_BYTES } from './receive-window';
import { isRefusal, refusalOf } from './status';

export const DEFAULT_CONNECT_TIMEOUT_MS = 3000;
/** Each try of `callUntil` gets this long, so that one frozen peer does not use up the whole time. */
const ATTEMPT_TIMEOUT_MS = 5000;

const CHANNEL_OPTIONS = {
  'grpc.max_receive_message_length': LIMITS.frameBytes,
  'grpc.keepalive_time_ms': 3000,
  'grpc.keepalive_timeout_ms': 5000,
  'grpc.use_local_subchannel_pool': 1,
  'grpc.service_config_disable_resolution': 1,
  'grpc.enable_retries': 0,
  'grpc.enable_channelz': 0,
  'grpc.enable_http_proxy': 0,
  'grpc-node.flow_control_window': RECEIVE_WINDOW_BYTES,
};

export interface Peer {
  /** For error messages, such as `namesrv` or `broker "a"`. */
  readonly name: string;
  /** Equivalent servers. The channel stays with one until it fails. */
  readonly addresses: readonly string[];
  /** What to check when it cannot be reached. */
  readonly remedy: string;
  readonly security: ClientSecurity;
  readonly connectTimeoutMs?: number;
}

export type Method<Request, Response> = MethodDefinition<Request, never, unknown, Response>;

export interface ClientListener<Response> {
  onFrame(response: Response): void;
  onDrain?(): void;
  /** Called once, after the last frame, unless the stream was cancelled. No error means that the server ended it. */
  onClose(error: HoldMQError | undefined): void;
}

export interface ClientStream<Request> extends Sender<Request> {
  /** Says that nothing more will be sent, and goes on listening. */
  end(): void;
  /** Drops the stream. The listener hears nothing more. */
  cancel(): void;
}

interface Connection {
  readonly client: Client;
  readonly address: string;
  deadline?: Timer;
}

/**
 * A connection that is made on first use, and made anew after any failure. Left to itself grpc-js waits for ever on
 * a silent peer, and for minutes before it looks a name up again.
 */
export class Channel {
  #connection: Connection | undefined;
  #next: number;
  #closed = false;

  constructor(
    private readonly peer: Peer,
    private readonly environment: Environment,
  ) {
    this.#next = Math.floor(environment.random.fraction() * peer.addresses.length);
  }

  /** One try. */
  async call<Request, Response>(
    method: Method<Request, Response>,
    request: NoInfer<Request>,
    timeoutMs: number,
  ): Promise<Response> {
    const connection = this.#connect();
    const { path, requestSerialize: encode, responseDeserialize: decode } = method;
    const headers = this.peer.security.headers();
    const options = { deadline: Date.now() + timeoutMs };
    return new Promise((resolve, reject) => {
      connection.client.makeUnaryRequest(path, encode, decode, request, headers, options, (failure, response) =>
        failure ? reject(this.#explain(failure, connection)) : resolve(response!),
      );
    });
  }

  /** Tries until it succeeds, fails for good or runs out of time. Only for requests that are safe to repeat. */
  async callUntil<Request, Response>(
    method: Method<Request, Response>,
    request: NoInfer<Request>,
    timeoutMs: number,
  ): Promise<Response> {
    const { clock, random } = this.environment;
    const endsAtMs = clock.monotonicMs() + timeoutMs;
    for (let failures = 1; ; failures++) {
      try {
        return await this.call(method, request, Math.min(ATTEMPT_TIMEOUT_MS, endsAtMs - clock.monotonicMs()));
      } catch (error) {
        const waitMs = backoffMs(random, failures);
        // A try with hardly any time would only replace the true cause with a timeout.
        const worthAnother = clock.monotonicMs() + 2 * waitMs < endsAtMs;
        if (!(error instanceof HoldMQError && error.retryable && worthAnother)) throw error;
        await sleep(clock, waitMs);
      }
    }
  }

  /** Opens a stream. For a method that takes one request, `send` it and then `end`. */
  open<Request, Response>(
    method: Method<Request, Response>,
    listener: ClientListener<NoInfer<Response>>,
  ): ClientStream<Request> {
    const connection = this.#connect();
    const { path, requestSerialize: encode, responseDeserialize: decode } = method;
    const raw = connection.client.makeBidiStreamRequest(path, encode, decode, this.peer.security.headers());
    return attach(raw, listener, (failure) => this.#explain(failure, connection));
  }

  /** Streams that are open go on until they end or are cancelled. */
  close(): void {
    this.#closed = true;
    if (this.#connection) this.#discard(this.#connection);
  }

  #connect(): Connection {
    if (this.#closed) throw new HoldMQError('CLOSED', `The connection to ${this.peer.name} was closed.`, '');
    const { addresses, security, connectTimeoutMs = DEFAULT_CONNECT_TIMEOUT_MS } = this.peer;
    if (!this.#connection) {
      const address = addresses[this.#next++ % addresses.length]!;
      const { host } = parseAddress(address);
      // TLS allows no IP address as the server's name. The certificate is still checked against `host`.
      const options = { ...CHANNEL_OPTIONS, ...(isIP(host) && { 'grpc.ssl_target_name_override': 'holdmq' }) };
      this.#connection = { address, client: new Client(`dns:${address}`, security.credentials(host), options) };
    }
    const connection = this.#connection;
    if (!isReady(connection) && !connection.deadline) {
      const deadline = this.environment.clock.every(connectTimeoutMs, () => {
        deadline.cancel();
        connection.deadline = undefined;
        if (!isReady(connection)) this.#discard(connection);
      });
      connection.deadline = deadline;
    }
    return connection;
  }

  #discard(connection: Connection): void {
    if (this.#connection !== connection) return;
    this.#connection = undefined;
    connection.deadline?.cancel();
    connection.client.close();
  }

  #explain(failure: StatusObject, connection: Connection): HoldMQError {
    const refusal = isRefusal(failure) ? refusalOf(failure) : undefined;
    if (refusal && refusal.code !== 'STOPPING') return refusal;
    const who = `${this.peer.name} at ${connection.address}`;
    if (failure.code === status.RESOURCE_EXHAUSTED && failure.details.includes('larger than max')) {
      return new HoldMQError('MESSAGE_TOO_LARGE', `A request to ${who} is too large: ${failure.details}.`, 'Split it.');
    }
    const timedOut = failure.code === status.DEADLINE_EXCEEDED;
    if (!isReady(connection) || this.peer.addresses.length > 1) this.#discard(connection);
    if (timedOut) return new HoldMQError('TIMEOUT', `No answer in time from ${who}.`, this.peer.remedy);
    return refusal ?? new HoldMQError('UNAVAILABLE', `Cannot reach ${who}: ${causeOf(failure)}.`, this.peer.remedy);
  }
}

const isReady = ({ client }: Connection): boolean =>
  client.getChannel().getConnectivityState(false) === connectivityState.READY;

/** grpc-js's account of a failure, without its boilerplate. */
const causeOf = ({ details }: StatusObject): string =>
  details
    .replace(/^No connection established\. Last error: (Error: )?|\.? Resolution note: *$/g, '')
    .replace(/^Channel closed before call started$/, 'it did not finish connecting in time');

function attach<Request, Response>(
  raw: ClientDuplexStream<Request, Response>,
  listener: ClientListener<Response>,
  explain: (failure: StatusObject) => HoldMQError,
): ClientStream<Request> {
  const outlet = new Outlet<Request>(raw, () => listener.onDrain?.());
  let cancelled = false;
  let error: HoldMQError | undefined;
  raw.on('data', (frame: Response) => cancelled || listener.onFrame(frame));
  raw.on('error', (failure: Error & StatusObject) => (error = cancelled ? undefined : explain(failure)));
  raw.on('status', () => outlet.close());
  // The status comes first, while frames may still be buffered.
  raw.on('end', () => cancelled || listener.onClose(error));
  return {
    send: (frame) => outlet.send(frame),
    get congested() {
      return outlet.congested;
    },
    pause: () => void raw.pause(),
    resume: () => void raw.resume(),
    end() {
      outlet.close();
      raw.end();
    },
    cancel() {
      cancelled = true;
      outlet.close();
      raw.cancel();
    },
  };
}
