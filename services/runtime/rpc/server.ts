import type { Socket } from 'node:net';
import { Server, ServerCredentials, type ServiceDefinition } from '@grpc/grpc-js';
import { HoldMQError } from '../../protocol/errors';
import { LIMITS } from '../../protocol/limits';
import { TIMING } from '../../protocol/timing';
import type { Address } from '../address';
import type { Environment } from '../environment';
import { openPort, type PortOptions } from '../port';
import type { ServerSecurity } from '../security/server-security';
import { Dispatcher, type Authenticate } from './dispatcher';
import type { Handler, Handlers } from './handlers';
import { widenReceiveWindow } from './receive-window';
import { addStandardServices, authenticateStandardServices } from './standard-services';
import { leaveStreamDeadlinesToClients } from './stream-deadlines';

const MAX_STREAMS_PER_CONNECTION = 20_000;
/** How long a stopping server waits for its last answers to be taken. */
const LINGER_MS = 2000;

export interface ServedService {
  readonly definition: ServiceDefinition;
  readonly handlers: Readonly<Record<string, Handler<unknown, unknown>>>;
  /** For a protocol that signs its calls in a way of its own. */
  readonly authenticate?: Authenticate;
}

export const serve = <Service extends ServiceDefinition>(
  definition: Service,
  handlers: Handlers<Service>,
  authenticate?: Authenticate,
): ServedService => ({ definition, handlers: handlers, authenticate });

export interface RpcServerOptions extends Pick<PortOptions, 'optionalTls'> {
  readonly listen: Address;
  readonly security: ServerSecurity;
  readonly services: readonly ServedService[];
}

export interface RpcServer {
  readonly address: string;
  openStreams(): number;
  /** Ends the streams that are still open with `STOPPING`, lets the last answers out, and closes the port. */
  stop(): Promise<void>;
}

export async function startRpcServer(options: RpcServerOptions, environment: Environment): Promise<RpcServer> {
  const { listen, security, optionalTls } = options;
  security.checkListener(listen);
  const dispatcher = new Dispatcher(environment);
  const grpc = createGrpcServer(options, dispatcher);
  const health = addStandardServices(grpc, options.services);

  const injector = grpc.createConnectionInjector(ServerCredentials.createInsecure());
  widenReceiveWindow(grpc);
  const accept = (connection: Socket): void => injector.injectConnection(connection);
  const port = await openPort({ listen, security, optionalTls, protocol: 'h2', accept }, environment);

  const unwatch = security.onUsersChange(() => {
    const changed = new HoldMQError('UNAVAILABLE', "The caller's rights have changed.", 'Call again.');
    for (const stream of dispatcher.streams) if (!security.isCurrent(stream.caller)) stream.end(changed);
  });

  async function stop(): Promise<void> {
    unwatch();
    health.setStatus('', 'NOT_SERVING');
    const closed = port.close(LINGER_MS);
    const stopping = new HoldMQError('STOPPING', 'The server is stopping.', 'Call again, here or elsewhere.');
    for (const stream of dispatcher.streams) stream.end(stopping);
    injector.drain(LINGER_MS);
    await closed;
    grpc.forceShutdown();
  }

  return { address: port.address, openStreams: () => dispatcher.streams.size, stop };
}

function createGrpcServer({ security, services }: RpcServerOptions, dispatcher: Dispatcher): Server {
  const byPassword: Authenticate = (header) => security.authenticate(header('authorization'));
  const grpc = new Server({
    'grpc.max_receive_message_length': LIMITS.frameBytes,
    'grpc.max_concurrent_streams': MAX_STREAMS_PER_CONNECTION,
    // Only this tells a sidecar that its application has frozen, and should lose its queues like any silent member.
    'grpc.keepalive_time_ms': TIMING.heartbeatMs,
    'grpc.keepalive_timeout_ms': TIMING.silenceMs,
    'grpc.enable_channelz': 0,
    interceptors: [leaveStreamDeadlinesToClients, authenticateStandardServices(byPassword)],
  });
  for (const { definition, handlers, authenticate = byPassword } of services) {
    const bound = Object.entries(handlers).map(
      ([name, handler]) => [name, dispatcher.bind(handler, authenticate)] as const,
    );
    grpc.addService(definition, Object.fromEntries(bound));
  }
  return grpc;
}
