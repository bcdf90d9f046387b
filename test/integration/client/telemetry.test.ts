import { metrics, SpanKind, SpanStatusCode, trace } from '@opentelemetry/api';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node';
import { Producer, PushConsumer, RetryLater, tracing } from '../../../services';
import { toMessage } from '../../../services/client/producer/outgoing-message';
import { startSidecar } from '../../../services/consumer-sidecar/sidecar';
import { decodeMessage, encodeMessage } from '../../../services/protocol/message-codec';
import { SIDECAR_SERVICE } from '../../../services/protocol/services';
import { ServerSecurity } from '../../../services/runtime/security/server-security';
import { startCluster, type TestCluster } from '../../support/cluster';
import { testEnvironment } from '../../support/environment';
import { eventually } from '../../support/eventually';
import { readTopic } from '../../support/read-topic';

const exporter = new InMemorySpanExporter();
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
const tracer = trace.getTracer('application');
const hooks = [tracing()];
const environment = testEnvironment();

let cluster: TestCluster;
let topic: string;
const clients: { close(): Promise<void> }[] = [];

const options = () => ({ namesrv: cluster.namesrv, logger: environment.logger, sendMsgTimeout: 60_000 });
const kept = <Client extends (typeof clients)[0]>(client: Client) => (clients.push(client), client);

/** The finished spans of that name, once there are that many. */
const spans = (name: string, count: number) =>
  eventually(() => {
    const found = exporter.getFinishedSpans().filter((span) => span.name === name);
    expect(found).toHaveLength(count);
    return found;
  });

beforeAll(async () => void (cluster = await startCluster()));
beforeEach(async () => void (topic = await cluster.createTopic({ queues: 1 })));
afterEach(() => Promise.all(clients.splice(0).map((client) => client.close())));
afterAll(() => cluster.destroy());

test('a send, a failed attempt and its retry are in one trace, with the work of the handler', async () => {
  const producer = kept(new Producer({ ...options(), hooks }));
  const { messageId } = await tracer.startActiveSpan('checkout', (span) =>
    producer.send({ topic, body: 'private', tag: 'paid' }).finally(() => span.end()),
  );
  await kept(new PushConsumer({ ...options(), group: 'billing', hooks }))
    .subscribe(topic)
    .start(async ({ attempt }) => {
      await Promise.resolve();
      if (attempt === 1) throw new RetryLater(1);
      tracer.startSpan('charge').end();
    });

  const [[checkout], [send], [failed, retry], [charge]] = await Promise.all([
    spans('checkout', 1),
    spans(`send ${topic}`, 1),
    spans(`process ${topic}`, 2),
    spans('charge', 1),
  ]);
  const ids = (span: typeof send) => span.spanContext();
  expect(new Set([checkout, send, failed, retry, charge].map((span) => ids(span).traceId)).size).toBe(1);
  expect([send, failed, retry, charge].map((span) => span.parentSpanContext?.spanId)).toEqual(
    [checkout, send, send, retry].map((span) => ids(span).spanId),
  );
  expect(send).toMatchObject({ kind: SpanKind.PRODUCER, attributes: { 'messaging.message.id': messageId } });
  expect(failed).toMatchObject({ kind: SpanKind.CONSUMER, status: { code: SpanStatusCode.ERROR } });
  expect(retry).toMatchObject({
    status: { code: SpanStatusCode.UNSET },
    links: [{ context: { spanId: ids(send).spanId } }],
  });
  expect(retry.attributes).toMatchObject({
    'messaging.system': 'holdmq',
    'messaging.operation.type': 'process',
    'messaging.destination.name': topic,
    'messaging.consumer.group.name': 'billing',
    'messaging.holdmq.message.attempt': 2,
  });
});

test("a batch handler's span links to every send, and passes over a garbled context", async () => {
  const producer = kept(new Producer({ ...options(), hooks }));
  await kept(new Producer(options())).send({ topic, body: '', traceparent: '00-nonsense' });
  await Promise.all([producer.send({ topic, body: '' }), producer.send({ topic, body: '' })]);
  await kept(new PushConsumer({ ...options(), group: 'batches', hooks }))
    .subscribe(topic)
    .startBatch(() => {});
  const [sends, [batch]] = await Promise.all([spans(`send ${topic}`, 2), spans(`process ${topic}`, 1)]);
  expect(batch.links.map(({ context }) => context.spanId)).toEqual(sends.map((span) => span.spanContext().spanId));
  expect([batch.parentSpanContext, batch.attributes['messaging.batch.message_count']]).toEqual([undefined, 3]);
});

test('a failed send ends its span with the error code', async () => {
  await expect(kept(new Producer({ ...options(), hooks })).send({ topic: 'absent', body: '' })).rejects.toThrow();
  expect((await spans('send absent', 1))[0].attributes['error.type']).toBe('TOPIC_NOT_FOUND');
});

test('without the hooks there is no span, and no context in the message', async () => {
  await tracer.startActiveSpan('untraced', () => kept(new Producer(options())).send({ topic, body: '' }));
  expect(await readTopic(cluster.namesrv, topic)).toMatchObject([{ traceparent: '' }]);
  await spans(`send ${topic}`, 0);
});

test("an application's trace goes through the sidecar, over a nack and the retry", async () => {
  const listen = { host: cluster.host, port: 0 };
  const security = new ServerSecurity({}, environment);
  const sidecar = await startSidecar({ listen, security, connection: options(), hooks }, environment);
  kept({ close: () => sidecar.stop() });
  const channel = cluster.channel(sidecar.address);
  const traceId = '0af7651916cd43dd8448eb211c80319c';
  const message = toMessage(
    { topic, body: '', traceparent: `00-${traceId}-b7ad6b7169203331-01`, tracestate: 'app=1' },
    1,
  );
  const receive = () =>
    eventually(async () => {
      const { deliveries } = await channel.call(SIDECAR_SERVICE.Receive, { interest: { group: 'app', topic } }, 60_000);
      expect(deliveries).toHaveLength(1);
      return deliveries[0];
    });

  await channel.call(SIDECAR_SERVICE.Publish, { topic, messages: [encodeMessage(message)] }, 60_000);
  await channel.call(SIDECAR_SERVICE.Nack, { receiptHandle: (await receive()).receiptHandle, delayMs: 1 }, 60_000);
  const retry = await receive();
  await channel.call(SIDECAR_SERVICE.Ack, { receiptHandles: [retry.receiptHandle] }, 60_000);

  const [[send], attempts] = await Promise.all([spans(`send ${topic}`, 1), spans(`process ${topic}`, 2)]);
  const traceparent = `00-${traceId}-${send.spanContext().spanId}-01`;
  expect(decodeMessage(retry.message)).toMatchObject({ traceparent, tracestate: 'app=1' });
  expect(send.parentSpanContext?.spanId).toBe('b7ad6b7169203331');
  expect(attempts.map((span) => [span.spanContext().traceId, span.status.code])).toEqual([
    [traceId, SpanStatusCode.ERROR],
    [traceId, SpanStatusCode.UNSET],
  ]);
});

test("a producer's metrics count its sends, and name no topic that does not exist", async () => {
  const reader = new (class extends MetricReader {
    protected onForceFlush = async () => {};
    protected onShutdown = async () => {};
  })();
  metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
  const producer = kept(new Producer(options()));
  await Promise.allSettled([topic, topic, 'absent'].map((name) => producer.send({ topic: name, body: '' })));
  const collected = (await reader.collect()).resourceMetrics.scopeMetrics.flatMap((scope) => scope.metrics);
  expect(
    Object.fromEntries(collected.map(({ descriptor, dataPoints }) => [descriptor.name, dataPoints])),
  ).toMatchObject({
    'holdmq.producer.sent': [{ attributes: { topic }, value: 2 }],
    'holdmq.producer.failed': [{ attributes: { code: 'TOPIC_NOT_FOUND' }, value: 1 }],
    'holdmq.producer.attempt.duration': [{ attributes: { broker: 'broker-0' } }],
    'holdmq.producer.buffered': [{ value: 0 }],
  });
});
