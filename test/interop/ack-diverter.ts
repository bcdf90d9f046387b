import { once } from 'node:events';
import { connect, createSecureServer, createServer, type Http2Server, type Http2Session } from 'node:http2';
import type { AddressInfo } from 'node:net';
import { createAuthority, issueCertificate } from '../../services/runtime/security/certificates';

const SETTLEMENT = /\/(AckMessage|ChangeInvisibleDuration)$/;

/** A load balancer at its least helpful: a client's settlements go to one gateway, and its other calls to another. */
export async function startAckDiverter(route: { calls: string; settlements: string; tls: boolean }) {
  const identity = await issueCertificate(await createAuthority('test', Date.now()), ['127.0.0.1'], Date.now());
  const server = (route.tls ? createSecureServer(identity) : createServer()) as Http2Server;
  const [calls, settlements] = [connect(`http://${route.calls}`), connect(`http://${route.settlements}`)];
  const sessions: Http2Session[] = [calls, settlements];
  let diverted = 0;

  server.on('session', (session) => sessions.push(session));
  server.on('stream', (client, headers) => {
    const settles = SETTLEMENT.test(headers[':path']!);
    diverted += Number(settles);
    const gateway = (settles ? settlements : calls).request({ ...headers, ':scheme': 'http' });
    let trailers = {};
    gateway.on('trailers', (received) => (trailers = received));
    gateway.on('response', (response) => {
      if (client.destroyed) return;
      client.respond(response, { waitForTrailers: true });
      gateway.pipe(client.on('wantTrailers', () => client.sendTrailers(trailers)));
    });
    gateway.on('error', () => client.destroy());
    client.on('error', () => gateway.destroy()).on('close', () => gateway.destroy());
    client.pipe(gateway);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    endpoint: `127.0.0.1:${(server.address() as AddressInfo).port}`,
    diverted: () => diverted,
    stop() {
      server.close();
      for (const session of sessions) session.destroy();
    },
  };
}
