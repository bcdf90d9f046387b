import { Producer, PullConsumer } from '../../../services';
import { filterOption } from '../../../services/client/options';
import { resolveProducerSettings } from '../../../services/client/producer/settings';
import { resolvePullSettings } from '../../../services/client/pull-settings';

const namesrv = '127.0.0.1:1';

test.each([
  [undefined, 'The option namesrv is undefined'],
  [{ namesrv: 9876 }, 'The option namesrv is 9876'],
  [{ namesrv: 'http://localhost' }, 'is not an address'],
  [{ namesrv, sendMsgTimeout: '3s' }, 'The option sendMsgTimeout is "3s"'],
  [{ namesrv, connectTimeoutMillis: 0 }, 'from 1 to 600000'],
  [{ namesrv, retryAnotherBrokerWhenNotStoreOK: 'no' }, 'Give true or false'],
  [{ namesrv, brokerAddresses: '127.0.0.1:10911' }, 'Give NAME=HOST:PORT'],
  [{ namesrv, brokerAddresses: { a: 10911 } }, 'Give NAME=HOST:PORT'],
  [{ namesrv, hooks: [() => {}] }, 'Give a list of objects'],
])('a Producer refuses %p at once', (options, text) => expect(() => new Producer(options as never)).toThrow(text));

test.each([
  [{ pullBatchSize: 1025 }, 'from 1 to 1024'],
  [{ pullBatchSize: 1.5 }, 'whole number'],
  [{ consumerTimeoutMillisWhenSuspend: 15_000 }, 'is not above brokerSuspendMaxTimeMillis (15000)'],
])('a PullConsumer refuses %p at once', (options, text) => {
  expect(() => new PullConsumer({ namesrv, ...options })).toThrow(text);
});

test("pulls have RocketMQ's defaults, and settings may come from environment variables", () => {
  expect(resolvePullSettings({})).toMatchObject({
    pullBatchSize: 32,
    brokerSuspendMaxTimeMillis: 15_000,
    consumerTimeoutMillisWhenSuspend: 20_000,
  });
  expect(resolvePullSettings({ pullBatchSize: '1024' as never }).pullBatchSize).toBe(1024);
});

test('a send deadline that is given holds for keyed sends too, unless they have their own', () => {
  expect(resolveProducerSettings({})).toMatchObject({ sendMsgTimeout: 10_000, orderedSendTimeoutMs: 120_000 });
  expect(resolveProducerSettings({ sendMsgTimeout: 500 }).orderedSendTimeoutMs).toBe(500);
  expect(resolveProducerSettings({ sendMsgTimeout: 500, orderedSendTimeoutMs: 9 }).orderedSendTimeoutMs).toBe(9);
});

test.each([[['a', 'b']], [{ tag: 'a' }], [17], [/a/], [new Set(['a'])]])(
  'the filter %p is not taken for "all messages"',
  (filter) => {
    expect(() => filterOption(filter)).toThrow(expect.objectContaining({ code: 'INVALID_FILTER' }));
  },
);
