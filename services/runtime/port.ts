import { once } from 'node:events';
import { createServer, type AddressInfo, type Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import { HoldMQError, messageOf } from '../protocol/errors';
import { formatAddress, type Address } from './address';
import { finishesWithin } from './clock';
import type { Environment } from './environment';
import type { ServerSecurity } from './security/server-security';

const MAX_CONNECTIONS = 20_000;
const HANDSHAKE_TIMEOUT_MS = 30_000;

export interface PortOptions {
  readonly listen: Address;
  readonly security: ServerSecurity;
  /** What is spoken inside TLS. */
  readonly protocol: 'h2' | 'http/1.1';
  readonly accept: (connection: Socket) => void;
}

export interface Port {
  /** With the real port, if it was given 0. */
  readonly address: string;
  /** Takes no more connections, and cuts those that have not ended within the time. */
  close(lingerMs: number): Promise<void>;
}

/** A TCP port. TLS ends here, for every kind of server, so that each connection gets the certificate of the moment. */
export async function openPort(options: PortOptions, environment: Environment): Promise<Port> {
  const sockets = new Set<Socket>();
  const server = createServer({ noDelay: true }, (socket) => {
    sockets.add(socket.once('close', () => sockets.delete(socket)));
    admit(socket, options, environment);
  });
  server.maxConnections = MAX_CONNECTIONS;
  try {
    await once(server.listen(options.listen), 'listening');
  } catch (cause) {
    const problem = `Cannot listen on ${formatAddress(options.listen)}: ${messageOf(cause)}.`;
    throw new HoldMQError('INVALID_CONFIG', problem, 'Stop what is using that port, or choose another.', { cause });
  }
  server.on('error', (err) => environment.logger.error({ err }, 'A connection could not be accepted'));
  return {
    address: formatAddress({ host: options.listen.host, port: (server.address() as AddressInfo).port }),
    async close(lingerMs) {
      await finishesWithin(environment.clock, lingerMs, new Promise((resolve) => server.close(resolve)));
      for (const socket of sockets) socket.destroy();
    },
  };
}

function admit(socket: Socket, { security, protocol, accept }: PortOptions, { clock, logger }: Environment): void {
  const report = (err: Error): void => logger.debug({ err }, 'A connection failed');
  socket.on('error', report);
  const secureContext = security.secureContext();
  if (!secureContext) return accept(socket);

  const connection = new TLSSocket(socket, { isServer: true, secureContext, ALPNProtocols: [protocol] });
  const timeout = clock.after(HANDSHAKE_TIMEOUT_MS, () => connection.destroy());
  connection.on('error', report).once('close', () => timeout.cancel());
  connection.once('secure', () => {
    timeout.cancel();
    accept(connection);
  });
}
