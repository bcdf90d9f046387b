import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createAuthority, issueCertificate } from '../../../services/runtime/security/certificates';
import { ServiceProcess } from '../../support/processes';
import type { Rig } from '../features';
import { texts } from '../sdk-cluster';
import type { Language } from '../sdk-driver';

const USERS = `
users:
  - { name: shop, password: "密码 1", topics: { "shop.*": [publish, consume] }, groups: { "shop.*": [consume] } }
  - { name: sender, password: two, topics: { "shop.*": [publish] } }
`;

/** A sidecar with a certificate and users, as outside clients meet it, and an SDK that trusts its authority. */
async function startGateway({ cluster, driver }: Rig, language: Language) {
  const file = (name: string, text: string) => {
    writeFileSync(join(cluster.directory, name), text);
    return join(cluster.directory, name);
  };
  const authority = await createAuthority('test', Date.now());
  const { cert, key } = await issueCertificate(authority, [cluster.host], Date.now());
  const trusted = file('ca.pem', authority.cert);
  const sdk = driver(language, { NODE_EXTRA_CA_CERTS: trusted, GRPC_DEFAULT_SSL_ROOTS_FILE_PATH: trusted });
  const tls = ['--tls-cert', file('cert.pem', cert), '--tls-key', file('key.pem', key)];
  const args = ['sidecar', '--namesrv', cluster.namesrv, ...tls, '--users', file('users.yaml', USERS)];
  const gateway = new ServiceProcess(args, cluster.host);
  cluster.sidecars.push(gateway);
  return { sdk, endpoint: (await gateway.start()).address };
}

export function describeAccess(rig: Rig, language: Language) {
  test.concurrent("a gateway applies each caller's own rights, by signed credentials over TLS", async () => {
    const { sdk, endpoint } = await startGateway(rig, language);
    await Promise.all(['shop.bills', 'bank.bills'].map((topic) => rig.admin.topics.create(topic)));
    const place = { endpoint, tls: true, namespace: 'shop', topic: 'bills', group: 'billing' };
    const [shop, sender] = [
      { user: 'shop', password: '密码 1' },
      { user: 'sender', password: 'two' },
    ];
    const send = async (options: object, message = {}) =>
      (await sdk.producer({ ...place, ...options })).send({ body: 'bill', ...message });
    const take = async (options: object) => (await sdk.simpleConsumer({ ...place, ...options })).take(1);

    await Promise.all([
      expect(send({})).rejects.toThrow('no credentials'),
      expect(send({ ...shop, password: 'wrong' })).rejects.toThrow('password is wrong'),
      expect(send({ ...shop, namespace: 'bank' })).rejects.toThrow(/PERMISSION_DENIED.*bank\.bills/),
      expect(take(sender)).rejects.toThrow(/PERMISSION_DENIED.*consume/),
      // It is refused at every attempt, so the last shows that the SDK's retries are signed and named rightly too.
      expect(send(sender, { deliverAtMs: 9e12 })).rejects.toThrow('366 days'),
      send(sender),
    ]);
    expect(texts(await take(shop))).toEqual(['bill']);
  });

  test.concurrent('namespaces keep topics and groups of one name apart', async () => {
    const { endpoint } = await rig.place();
    const roundTrip = async (namespace: string, topicInHoldMQ: string) => {
      await rig.admin.topics.create(topicInHoldMQ, { queues: 1 });
      const place = { endpoint, namespace, topic: 'orders', group: 'billing' };
      const [producer, consumer] = await Promise.all([rig.sdk.producer(place), rig.sdk.simpleConsumer(place)]);
      await producer.send({ body: `for ${topicInHoldMQ}` });
      const [message] = await consumer.take(1);
      expect(message).toMatchObject({ topic: 'orders', text: `for ${topicInHoldMQ}` });
      await consumer.ack(message);
      await rig.drained(topicInHoldMQ.replace('orders', 'billing'));
    };
    await Promise.all([roundTrip('east', 'east.orders'), roundTrip('west', 'west.orders'), roundTrip('', 'orders')]);
  });
}
