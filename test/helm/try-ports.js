// Runs in a pod of the cluster under test. It makes every call that a server has, as each of the callers that it is
// given, and prints what came of each.
const { once } = require('node:events');
const http = require('node:http');
const https = require('node:https');
const net = require('node:net');
const tls = require('node:tls');
const grpc = require('/opt/holdmq/node_modules/@grpc/grpc-js');
const contract = require('/opt/holdmq/dist/protocol/services');

const { ca, serverName, callers, servers, redis, sidecarHost } = JSON.parse(process.argv[2]);
const interest = { topic: 'orders', group: 'billing' };
const request = { ...interest, interest, member: { id: 'stranger' } };
const basic = (caller) => (caller ? { authorization: `Basic ${btoa(caller)}` } : {});

function call(client, method, caller) {
  const headers = grpc.Metadata.fromHttp2Headers(basic(caller));
  const stream = client.makeBidiStreamRequest(
    method.path,
    method.requestSerialize,
    method.responseDeserialize,
    headers,
    {
      deadline: Date.now() + 30_000,
    },
  );
  const replies = [];
  stream.on('data', (reply) => replies.push(reply)).end(request);
  return new Promise((resolve) => {
    stream.on('error', ({ code }) => resolve({ status: grpc.status[code], replies }));
    stream.on('end', () => resolve({ status: 'OK', replies }));
  });
}

const get = (transport, options) =>
  once(transport.get({ port: 9090, agent: false, ...options }), 'response').then(
    ([response]) => response.resume().statusCode,
    ({ code }) => code,
  );

async function main() {
  const seen = { rpcs: [], pages: [] };
  for (const { host, port, services } of servers) {
    const secure = grpc.credentials.createSsl(Buffer.from(ca));
    const client = new grpc.Client(`${host}:${port}`, secure, { 'grpc.ssl_target_name_override': serverName });
    for (const [who, caller] of Object.entries(callers)) {
      for (const method of services.flatMap((service) => Object.values(contract[service]))) {
        seen.rpcs.push({ who, method: method.path.split('/')[2], ...(await call(client, method, caller)) });
      }
      const pages = [{ path: '/livez' }, { path: '/readyz' }, { path: '/metrics' }];
      if (services.length === 0) pages.push({ path: '/api/whoAmI', port, method: 'POST' });
      for (const page of pages) {
        const options = {
          host,
          ca,
          servername: serverName,
          headers: { ...basic(caller), 'content-type': 'application/json' },
          ...page,
        };
        seen.pages.push({ who, path: page.path, status: await get(https, options) });
      }
    }
    client.close();
  }
  const socket = tls.connect({ host: redis.host, port: 6379, ca: redis.ca, servername: redis.name });
  socket.write('KEYS *\r\n');
  seen.redis = await Promise.race([
    once(socket, 'data').then(String),
    new Promise((done) => setTimeout(done, 5000, 'unreachable')),
  ]);
  seen.sidecarPort = await once(net.connect(8081, sidecarHost), 'connect').catch(({ code }) => code);
  seen.sidecarMetrics = await get(http, { host: sidecarHost, path: '/metrics' });
  process.stdout.write(JSON.stringify(seen), () => process.exit());
}

void main();
