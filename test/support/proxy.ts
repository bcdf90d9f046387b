import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';
import { parseAddress } from '../../services/runtime/address';

/** A loopback TCP proxy that can misbehave. Have a broker advertise its `address`, then set `target`. */
export class FaultyProxy {
  address = '';
  target = '';
  /** This many of the next connections are accepted, and then hear nothing. */
  silentConnections = 0;
  readonly #pairs = new Set<{ client: Socket; server?: Socket }>();
  readonly #server = createServer({ noDelay: true }, (client) => this.#accept(client));

  static async start(host = '127.0.0.1') {
    const proxy = new FaultyProxy();
    await once(proxy.#server.listen(0, host), 'listening');
    proxy.address = `${host}:${(proxy.#server.address() as AddressInfo).port}`;
    return proxy;
  }

  /** Requests on the open connections still arrive, but no answer comes back. */
  dropAnswers() {
    for (const { client, server } of this.#pairs) server?.unpipe(client).resume();
  }

  /** Breaks the open connections. */
  cut() {
    for (const { client } of this.#pairs) client.destroy();
  }

  async close() {
    this.cut();
    await once(this.#server.close(), 'close');
  }

  #accept(client: Socket) {
    const silent = this.silentConnections > 0 && this.silentConnections--;
    const server = silent ? undefined : connect({ ...parseAddress(this.target), noDelay: true });
    const pair = { client, server };
    const end = () => {
      this.#pairs.delete(pair);
      client.destroy();
      server?.destroy();
    };
    this.#pairs.add(pair);
    client.on('error', end).on('close', end);
    server?.on('error', end).on('close', () => client.end());
    if (server) client.pipe(server).pipe(client);
    else client.resume();
  }
}
