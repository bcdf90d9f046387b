import {
  Admin,
  Cluster,
  DeadLetter,
  Producer,
  PullConsumer,
  PushConsumer,
  RetryLater,
  tracing,
} from '../../../services';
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

test.each([
  [PushConsumer, 'concurency', 'Did you mean concurrency?'],
  [PushConsumer, 'groupId', 'Did you mean group?'],
  [PushConsumer, 'maxRetries', 'Did you mean maxAttempts?'],
  [PushConsumer, 'handlerTimeout', 'Did you mean handlerTimeoutMs?'],
  [Producer, 'send_msg_timeout', 'Did you mean sendMsgTimeout?'],
  [Producer, 'username', 'Did you mean user?'],
  [PullConsumer, 'ongap', 'Did you mean onGap?'],
  [Admin, 'requestTimeout', 'Did you mean requestTimeoutMs?'],
  [Cluster, 'tlsCA', 'Did you mean tlsCa?'],
  [Cluster, 'compression', 'It takes: namesrv, user,'],
])('%p refuses the option %s', (Client, name, remedy) => {
  const options = { namesrv, group: 'g', [name]: 1 };
  expect(() => new Client(options)).toThrow(`${Client.name} has no option "${name}". ${remedy}`);
});

test('one object of options serves every class, also with a shared cluster', async () => {
  const options = { namesrv, group: 'g', concurrency: 2, sendMsgTimeout: 5, requestTimeoutMs: 5, onGap: () => {} };
  const cluster = new Cluster(options);
  for (const Client of [Producer, PushConsumer, PullConsumer, Admin]) {
    await new Client(options).close();
    expect(() => new Client({ cluster, group: 'g', loger: 1 } as never)).toThrow('Did you mean logger?');
  }
  cluster.close();
});

test('options are refused by the methods that take none', async () => {
  const [producer, consumer] = [new Producer({ namesrv }), new PushConsumer({ namesrv, group: 'g' })];
  const withOptions = (client, method, ...given) => client[method](...given, { delayMs: 5000 });
  await expect(withOptions(producer, 'send', { topic: 't', body: '' })).rejects.toThrow('in the message itself');
  expect(() => withOptions(consumer, 'subscribe', 't', 'a')).toThrow('subscribe takes no options');
  await expect(withOptions(consumer, 'start', () => {})).rejects.toThrow('new PushConsumer');
  await expect(withOptions(consumer, 'startBatch', () => {})).rejects.toThrow('new PushConsumer');
  await Promise.all([producer.close(), consumer.close()]);
});

test('methods refuse unknown options before they do anything', async () => {
  const [producer, consumer] = [new Producer({ namesrv }), new PullConsumer({ namesrv })];
  const message = { topic: 't', body: '' };
  await expect(producer.prepare(message, { checkAfter: 1 } as never)).rejects.toThrow('mean checkAfterMs?');
  await expect(producer.prepare(message, 5000 as never)).rejects.toThrow('The options of prepare are 5000');
  await expect(producer.close({ timeout: 1 } as never)).rejects.toThrow('mean timeoutMs?');
  await expect(consumer.assign('t', { tags: 'a' } as never)).rejects.toThrow('mean filter?');
  await expect(consumer.poll({ max: 1 } as never)).rejects.toThrow('mean maxMessages?');
  expect(() => new RetryLater(1, 'why', { casue: 1 } as never)).toThrow('mean cause?');
  expect(() => new DeadLetter('why', { error: 1 } as never)).toThrow('It takes: cause.');
  expect(() => tracing({ provider: 1 } as never)).toThrow('mean tracerProvider?');
  await Promise.all([producer.close(), consumer.close()]);
});

test('a misspelt hook is refused, while state and helpers beside a hook are not', async () => {
  const withHook = (hook: object) => new Producer({ namesrv, hooks: [hook] });
  expect(() => withHook({ beforSend() {}, afterSend() {} })).toThrow('Did you mean beforeSend?');
  expect(() => withHook({ onPublish() {} })).toThrow('There is no hook "onPublish"');
  await withHook({ count: 0, reset() {}, beforeSend() {} }).close();
});

test('a list of tags is taken as it stands, and must name tags that a message can have', () => {
  expect(filterOption({ tags: ['b', 'a'] })).toEqual({ tags: 'a || b', sql: '' });
  expect(filterOption({ tags: ['a, b'] })).toEqual({ tags: 'a, b', sql: '', literalTags: true });
  for (const tags of [[], ['*'], [''], ['a || b'], [' a'], [17]]) {
    expect(() => filterOption({ tags })).toThrow(expect.objectContaining({ code: 'INVALID_FILTER' }));
  }
});

test.each([
  ['topics', 'create', ['t', { retention: 1 }], 'retentionMs'],
  ['topics', 'update', ['t', { partitions: 1 }], 'queues'],
  ['groups', 'create', ['g', { retryDelays: [1] }], 'retryDelaysMs'],
  ['groups', 'update', ['g', { pause: true }], 'paused'],
  ['groups', 'subscribe', ['g', 't', { tags: 'paid' }], 'filter'],
  ['messages', 'find', [{ key: 'k', topics: 't' }], 'topic'],
  ['messages', 'browse', ['t', { limits: 1 }], 'limit'],
  ['deadLetters', 'list', ['g', { Limit: 1 }], 'limit'],
  ['deadLetters', 'redrive', ['g', { ids: ['m'] }], 'messageIds'],
  ['deadLetters', 'purge', ['g', { messageId: 'm' }], 'messageIds'],
  ['brokers', 'retire', ['b', { abandoned: true }], 'abandon'],
  ['', 'diagnose', [{ stuckAfter: 1 }], 'stuckAfterMs'],
])("Admin's %s.%s refuses %j before it asks the cluster", async (part, method, given, meant) => {
  const admin = new Admin({ namesrv });
  await expect((admin[part] ?? admin)[method](...given)).rejects.toThrow(`Did you mean ${meant}?`);
  await admin.close();
});

test('a list of ids in place of options is not taken for "all dead letters"', async () => {
  const admin = new Admin({ namesrv });
  await expect(admin.deadLetters.purge('g', ['m'] as never)).rejects.toThrow('are an array');
  await admin.close();
});
