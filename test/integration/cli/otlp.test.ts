import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { ANY_FREE_PORTS, whenDevIsReady } from '../../support/dev-process';
import { spawnHoldmq } from '../../support/processes';
import { handles, StockClient } from '../../support/stock-client';

const cwd = mkdtempSync(join(tmpdir(), 'holdmq-'));
afterAll(() => rmSync(cwd, { recursive: true }));

/** Runs `dev` with a collector that gives this answer, through two sends and one acknowledgement, to its end. */
async function exportsOfRun(status: number) {
  const posted = { '/v1/metrics': [], '/v1/traces': [] };
  const collector = createServer(async (request, response) => {
    posted[request.url!].push(await json(request));
    response.writeHead(status).end('{}');
  });
  await once(collector.listen(0, '127.0.0.1'), 'listening');
  try {
    const url = `http://127.0.0.1:${(collector.address() as AddressInfo).port}/`;
    const args = ['dev', '--json', ...ANY_FREE_PORTS, '--data-dir', `data-${status}`, '--otlp', url];
    const dev = await whenDevIsReady(spawnHoldmq(args, { cwd }));
    const app = new StockClient(dev.sidecar);
    await app.publish('orders', ['a', 'b']);
    await app.call('Ack', { receiptHandles: handles(await app.receive({ group: 'billing', topic: 'orders' })) });
    app.close();
    return { ...(await dev.stop()), posted };
  } finally {
    collector.close();
  }
}

test('metrics and traces reach the collector, the last ones before the process ends', async () => {
  const { code, stderr, posted } = await exportsOfRun(200);
  expect([code, stderr]).toEqual([0, '']);

  const [{ resource, scopeMetrics }] = posted['/v1/metrics'].at(-1).resourceMetrics;
  expect(resource.attributes).toContainEqual({ key: 'service.name', value: { stringValue: 'holdmq-dev' } });
  const metric = (name) => scopeMetrics.flatMap(({ metrics }) => metrics).find((own) => own.name === name);
  const CUMULATIVE = 2;
  expect(metric('holdmq.producer.sent').sum).toMatchObject({
    aggregationTemporality: CUMULATIVE,
    dataPoints: [{ asDouble: 2 }],
  });
  expect(metric('holdmq.producer.attempt.duration').histogram.dataPoints[0].explicitBounds).toContain(0.001);
  expect(metric('holdmq.process.resident_memory').gauge.dataPoints[0].asDouble).toBeGreaterThan(0);

  const spans = posted['/v1/traces'].flatMap(({ resourceSpans }) => resourceSpans[0].scopeSpans[0].spans);
  const handled = spans.find(({ name }) => name === 'process orders');
  expect(spans.find(({ spanId }) => spanId === handled.parentSpanId)).toMatchObject({
    name: 'send orders',
    traceId: handled.traceId,
  });
});

test('a collector that refuses is logged with its answer, and does no other harm', async () => {
  const { code, stderr } = await exportsOfRun(401);
  expect(code).toBe(0);
  for (const line of stderr.trimEnd().split('\n'))
    expect(line).toMatch(/Telemetry.*Unauthorized|Unauthorized.*Telemetry/);
});
