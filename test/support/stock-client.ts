import { join } from 'node:path';
import { credentials, loadPackageDefinition, Metadata } from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import { eventually } from './eventually';

const options = { includeDirs: [join(__dirname, '../../proto')], longs: Number, enums: String, defaults: true };
const { holdmq } = loadPackageDefinition(loadSync('holdmq/v1/sidecar.proto', options));

export const texts = (deliveries: readonly { message: { body: Buffer } }[]) =>
  deliveries.map(({ message }) => message.body.toString());

export const handles = (deliveries: readonly { receiptHandle: string }[]) => deliveries.map((d) => d.receiptHandle);

/** An application's view of a sidecar: the public proto, and gRPC with its default settings. */
export class StockClient {
  readonly grpc;
  readonly #headers = new Metadata();

  constructor(address: string, userAndPassword?: string) {
    const ownConnection = { 'grpc.use_local_subchannel_pool': 1 };
    this.grpc = new holdmq.v1.SidecarService(address, credentials.createInsecure(), ownConnection);
    if (userAndPassword) this.#headers.set('authorization', `Basic ${Buffer.from(userAndPassword).toString('base64')}`);
  }

  call = (method: string, request: object, callOptions = {}) =>
    new Promise((resolve, reject) =>
      this.grpc[method](request, this.#headers, callOptions, (error, reply) =>
        error ? reject(error) : resolve(reply),
      ),
    );

  publish = (topic: string, bodies: readonly string[], fields = {}) =>
    this.call('Publish', { topic, messages: bodies.map((body) => ({ body: Buffer.from(body), ...fields })) });

  /** Calls `Receive` until it has that many. */
  async receive(interest: object, count = 1, request = {}) {
    const all = [];
    while (all.length < count) {
      all.push(...(await this.call('Receive', { interest, maxMessages: count - all.length, ...request })).deliveries);
    }
    return all;
  }

  /** Opens a `Subscribe` stream. With `autoAck`, it acknowledges every delivery as it comes. */
  subscribe(first: object, { autoAck = false } = {}) {
    const stream = this.grpc.Subscribe(this.#headers);
    const app = {
      stream,
      deliveries: [],
      aborts: [],
      waiting: undefined as { code: string; problem: string } | undefined,
      status: new Promise<{ code: number; details: string }>((resolve) => stream.on('status', resolve)),
      gets: (count: number) => eventually(() => expect(app.deliveries.length).toBeGreaterThanOrEqual(count)),
    };
    // An error is also the status.
    stream.on('error', () => undefined);
    stream.on('data', ({ deliveries, aborts, waiting }) => {
      app.deliveries.push(...deliveries);
      app.aborts.push(...aborts);
      if (aborts.length === 0) app.waiting = waiting ?? undefined;
      if (autoAck && deliveries.length > 0) stream.write({ acks: handles(deliveries) });
    });
    stream.write(first);
    return app;
  }

  close = () => this.grpc.close();
}
