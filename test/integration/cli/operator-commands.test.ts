import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { DeadLetter } from '../../../services';
import { hang, startOperated, type Operated } from '../../support/admin/operator';
import { eventually } from '../../support/eventually';
import { spawnHoldmq } from '../../support/processes';

let mq: Operated;
beforeAll(async () => (mq = await startOperated({ brokers: 2 })));
afterEach(() => mq.closeConsumers());
afterAll(() => mq.destroy());

const lagIs = (group, lag) => eventually(async () => expect((await mq.admin.groups.progress(group)).lag).toBe(lag));

async function refusal(...args: string[]) {
  const { code, stderr } = await mq.cluster.run(args);
  expect(code).toBe(1);
  return stderr;
}

describe('topic', () => {
  test('create can be repeated, and changes other settings only with --update', async () => {
    expect(await mq.holdmq('topic', 'create', 'orders', '--queues', '3')).toContain('Created');
    expect(await mq.holdmq('topic', 'create', 'orders', '--queues', '3', '--json')).toMatchObject({ created: false });
    expect(await refusal('topic', 'create', 'orders', '--queues', '4')).toContain('CONFLICT');
    expect(await mq.holdmq('topic', 'create', 'orders', '--queues', '4', '--update')).toMatch(/3 -> 4/);
    const { queues } = await mq.holdmq('topic', 'describe', 'orders', '--json');
    expect(queues.map(({ takesOrderKeys }) => takesOrderKeys)).toEqual([
      true,
      true,
      true,
      false,
      true,
      true,
      true,
      false,
    ]);
  });

  test('update touches only the settings given, and asks before it shortens the retention', async () => {
    const { topic } = await mq.topic({ retentionMs: 3_600_000 });
    expect(await mq.holdmq('topic', 'update', topic, '--no-writable')).toBe('Access  read, write -> read\n');
    expect(await refusal('topic', 'update', topic, '--retention', '1m')).toContain('--force');
    expect(await mq.admin.topics.get(topic)).toMatchObject({ queues: 2, retentionMs: 3_600_000, writable: false });
  });

  test('update shows a small change of the retention exactly', async () => {
    const { topic } = await mq.topic({ retentionMs: 100 * 3_600_000 });
    expect(await mq.holdmq('topic', 'update', topic, '--retention', '101h')).toBe('Retention  4d4h -> 4d5h\n');
  });

  test('delete says what would be lost, and does nothing unasked', async () => {
    const { topic, group } = await mq.topic();
    await mq.admin.groups.subscribe(group, topic);
    await mq.send(topic, 7);
    expect(await refusal('topic', 'delete', topic)).toMatch(new RegExp(`7 messages.*${group}`));
    expect(await mq.holdmq('topic', 'list')).toMatch(new RegExp(`^${topic} +2 +7 .*${group}$`, 'm'));
    await mq.holdmq('topic', 'delete', topic, '--force');
    expect((await mq.admin.topics.list()).map(({ name }) => name)).not.toContain(topic);
  });
});

describe('group', () => {
  test('a subscription made ahead of consumers has a lag of matching messages, and survives being declared again', async () => {
    const { topic, group } = await mq.topic();
    await mq.send(topic, 4, { tag: 'paid' });
    const declare = () => mq.holdmq('group', 'subscribe', group, topic, '--tags', 'paid', '--from', 'latest');
    await declare();
    await Promise.all([mq.send(topic, 3, { tag: 'paid' }), mq.send(topic, 50, { tag: 'viewed' })]);
    await declare();
    await mq.holdmq('group', 'create', group, '--max-attempts', '5', '--retry-delays', '1s,1m');
    expect(await mq.holdmq('group', 'progress', group, '--json')).toMatchObject({
      lag: 3,
      group: { maxAttempts: 5, retryDelaysMs: [1000, 60_000], subscriptions: [{ topic, filter: { tags: 'paid' } }] },
    });
  });

  test('a bad filter is refused with its position, and leaves no group behind', async () => {
    const { topic, group } = await mq.topic();
    expect(await refusal('group', 'subscribe', group, topic, '--sql', 'a >')).toContain('position 4');
    await expect(mq.admin.groups.get(group)).rejects.toMatchObject({ code: 'GROUP_NOT_FOUND' });
  });

  test('progress and members show who has what', async () => {
    const { topic, group } = await mq.topic();
    const [{ broker, queueId }] = await mq.send(topic, 1);
    await mq.consume(topic, { group, instanceName: 'worker-a' }, hang);
    await eventually(async () => expect(await mq.admin.groups.members(group)).toMatchObject([{ running: 1 }]));
    const row = new RegExp(`^${topic} +${broker} +${queueId} +1 +0 +1 +1 +[\\d.]+m?s +worker-a`, 'm');
    expect(await mq.holdmq('group', 'progress', group)).toMatch(row);
    expect(await mq.holdmq('group', 'members', group)).toMatch(/worker-a +1 +1 /);
    expect(await refusal('group', 'delete', group, '--force')).toContain('1 member');
  });

  test('progress --watch follows the lag until it is stopped', async () => {
    const { topic, group } = await mq.topic();
    await mq.admin.groups.subscribe(group, topic);
    const child = spawnHoldmq(['group', 'progress', group, '--watch', '--json', '--namesrv', mq.cluster.namesrv]);
    const lags: number[] = [];
    createInterface({ input: child.stdout }).on('line', (line) => lags.push(JSON.parse(line).lag));
    await eventually(() => expect(lags).toContain(0));
    await mq.send(topic, 2);
    await eventually(() => expect(lags).toContain(2));
    child.kill('SIGINT');
    expect((await once(child, 'exit'))[0]).toBe(0);
  });

  test('reset previews, and replays from a time while the consumer runs', async () => {
    const { topic, group } = await mq.topic();
    const bodies: string[] = [];
    await mq.consume(topic, { group }, ({ body }) => void bodies.push(String(body)));
    await mq.send(topic, 5, { body: 'old' });
    const between = new Date(Date.now() + 1);
    await eventually(() => expect(Date.now()).toBeGreaterThan(between.getTime()));
    await mq.send(topic, 3, { body: 'new' });
    await lagIs(group, 0);
    bodies.length = 0;

    const preview = await mq.holdmq('group', 'reset', group, '--to', 'earliest', '--dry-run', '--json');
    expect(preview).toMatchObject({ replayed: 8, skipped: 0, applied: false });
    expect(await refusal('group', 'reset', group, '--to', 'earliest')).toContain('8 messages again');
    await mq.holdmq('group', 'reset', group, '--to', between.toISOString(), '--force');
    await lagIs(group, 0);
    expect(bodies).toEqual(['new', 'new', 'new']);
  });

  test('a reset to latest skips what was previewed, and nothing sent since', async () => {
    const { topic, group } = await mq.topic();
    await mq.admin.groups.subscribe(group, topic);
    await mq.send(topic, 9);
    const plan = await mq.admin.groups.planReset(group, 'latest');
    await mq.send(topic, 2);
    await mq.admin.groups.reset(plan);
    expect(plan.skipped).toBe(9);
    await lagIs(group, 2);
  });

  test('a reset says that it drops pending retries, which no offset shows', async () => {
    const { topic, group } = await mq.topic();
    await mq.admin.groups.create(group, { retryDelaysMs: [3_600_000] });
    await mq.consume(topic, { group }, () => Promise.reject(new Error('later')));
    const [{ messageId }] = await mq.send(topic, 1);
    const stateIs = (state) =>
      eventually(async () =>
        expect((await mq.admin.messages.get(messageId, topic)).messages[0].groups).toMatchObject([{ state }]),
      );
    await stateIs('retrying');
    expect(await refusal('group', 'reset', group, '--to', 'latest')).toMatch(
      /skip 0, along with 1 message waiting for a retry/,
    );
    await mq.holdmq('group', 'reset', group, '--to', 'latest', '--force');
    await stateIs('skipped');
  });

  test('update, unsubscribe and delete', async () => {
    const { topic, group } = await mq.topic();
    await mq.admin.groups.subscribe(group, topic);
    expect(await mq.holdmq('group', 'update', group, '--pull-batch-size', '512')).toMatch(
      /^Pull batch size .* -> 512\n$/,
    );
    await mq.holdmq('group', 'unsubscribe', group, topic, '--force');
    expect(await mq.admin.groups.get(group)).toMatchObject({ pullBatchSize: 512, maxAttempts: 17, subscriptions: [] });
    await mq.holdmq('group', 'delete', group, '--force');
    expect(await mq.holdmq('group', 'list')).not.toContain(`${group} `);
  });
});

describe('message', () => {
  test('get tells where a message stands with each group', async () => {
    const { topic } = await mq.topic();
    const [{ messageId }] = await mq.send(topic, 1, { tag: 'paid', keys: ['order-17'] });
    await mq.admin.groups.subscribe('waiting', topic);
    await mq.admin.groups.subscribe('filtered-out', topic, { filter: 'refunded' });
    await mq.consume(topic, { group: 'acknowledged' }, () => {});
    await mq.consume(topic, { group: 'in-flight' }, hang);
    await mq.consume(topic, { group: 'retrying', retryDelaysMs: [3_600_000] }, () =>
      Promise.reject(new Error('later')),
    );
    await mq.consume(topic, { group: 'dead' }, () => Promise.reject(new DeadLetter('card declined')));
    await eventually(async () => {
      const [{ groups }] = (await mq.admin.messages.get(messageId)).messages;
      expect(groups).toHaveLength(6);
      expect(groups.filter(({ group, state }) => group !== state)).toEqual([]);
    });
    expect(await mq.holdmq('message', 'get', messageId)).toMatch(/^dead +dead +1 +card declined$/m);
    expect(await mq.holdmq('message', 'find', 'order-17')).toContain(messageId);
    await expect(mq.admin.deadLetters.add('retrying', messageId)).rejects.toThrow('holds nothing back');
    await expect(mq.admin.messages.get(`${topic}/brokr-0/0/0`)).rejects.toMatchObject({ code: 'BROKER_NOT_FOUND' });
    expect(await refusal('message', 'get', 'no-such-id')).toContain('MESSAGE_NOT_FOUND');
  });

  test('what a message holds is shown as text, and comes through JSON unchanged', async () => {
    const { topic } = await mq.topic();
    const text = '订单\u001b[2J\u009b1m\u202e\r\nId forged';
    const [{ broker, queueId, offset }] = await mq.send(topic, 1, {
      body: text,
      tag: text,
      properties: { [text]: text },
    });
    const place = `${topic}/${broker}/${queueId}/${offset}`;
    for (const shown of [await mq.holdmq('message', 'get', place), await mq.holdmq('message', 'list', topic)]) {
      expect(shown).toContain('订单\\u001b[2J\\u009b1m\\u202e');
      expect(shown).not.toMatch(/[^\P{Cc}\n]|\u202e|^Id forged/mu);
    }
    await mq.send(topic, 1, { body: Buffer.from([0xff, 0]) });
    const { messages } = await mq.holdmq('message', 'list', topic, '--json');
    expect(messages).toMatchObject([{ bodyBase64: '/wA=' }, { body: text, tag: text }]);
  });
});

test('dead letters are listed, redriven to their group alone, and purged', async () => {
  const { topic, group } = await mq.topic();
  const [redriven, others]: string[][] = [[], []];
  let mended = false;
  await mq.consume(topic, { group }, ({ messageId }) => {
    if (!mended) throw new DeadLetter('card declined');
    redriven.push(messageId);
  });
  await mq.consume(topic, { group: 'bystander' }, ({ messageId }) => void others.push(messageId));
  const ids = (await mq.send(topic, 6)).map(({ messageId }) => messageId);
  await eventually(async () => expect((await mq.admin.deadLetters.list(group)).total).toBe(6));
  expect(await mq.holdmq('dlq', 'list', group, '--limit', '2')).toMatch(/card declined[^]*6 dead letters/);

  mended = true;
  expect(await mq.admin.deadLetters.purge(group, { messageIds: [] })).toMatchObject({ resolved: 0 });
  expect(await mq.holdmq('dlq', 'redrive', group, ids[2])).toBe('Redrove 1 dead letter.\n');
  expect(await refusal('dlq', 'purge', group)).toContain('5 dead letters. Those and any others');
  const away = ['--broker-addresses', `broker-1=${mq.cluster.host}:1`];
  expect(await refusal('dlq', 'purge', group, ...away)).toContain('on the brokers that answered');
  expect(await refusal('dlq', 'purge', group, ids[3], 'mistyped', '--force')).toContain('MESSAGE_NOT_FOUND');
  const left = (await mq.admin.deadLetters.list(group)).messages.map(({ messageId }) => messageId);
  expect(left.sort()).toEqual([ids[0], ids[1], ids[4], ids[5]].sort());
  expect(await mq.holdmq('dlq', 'redrive', group, '--force', '--json')).toMatchObject({ resolved: 4 });

  await Promise.all([lagIs(group, 0), lagIs('bystander', 0)]);
  await eventually(() => expect(redriven.sort()).toEqual([...left, ids[2]].sort()));
  expect(others).toHaveLength(6);
});

test('a message is set aside by its id, once', async () => {
  const { topic, group } = await mq.topic();
  await mq.admin.groups.subscribe(group, topic);
  const [{ messageId }] = await mq.send(topic, 1);
  await mq.holdmq('dlq', 'add', group, messageId, '--force');
  expect(await mq.admin.groups.progress(group)).toMatchObject({ lag: 0, deadLetters: 1 });
  await expect(mq.admin.deadLetters.add(group, messageId)).rejects.toThrow('it is dead');
});

test('open transactions are listed and resolved', async () => {
  const { topic, group } = await mq.topic();
  const bodies: string[] = [];
  await mq.consume(topic, { group }, ({ body }) => void bodies.push(String(body)));
  const kept = await mq.producer.prepare({ topic, body: 'kept' });
  const dropped = await mq.producer.prepare({ topic, body: 'dropped' });
  expect(await mq.holdmq('transaction', 'list', topic)).toMatch(new RegExp(`${kept.messageId}[^]*2 open transactions`));
  await mq.holdmq('transaction', 'rollback', topic, dropped.messageId, '--force');
  await mq.holdmq('transaction', 'commit', topic, kept.messageId, '--force');
  await lagIs(group, 0);
  expect(bodies).toEqual(['kept']);
  expect((await mq.admin.transactions.list()).total).toBe(0);
  await expect(mq.admin.transactions.commit(topic, 'mistyped')).rejects.toMatchObject({ code: 'MESSAGE_NOT_FOUND' });
});

test.each(['topic', 'group'])('%s delete --id deletes only the one with that id', async (kind) => {
  const names = await mq.topic();
  await mq.admin.groups.create(names.group);
  const [name, admin] = [names[kind], mq.admin[`${kind}s`]];
  const { id } = await admin.get(name);
  expect(await refusal(kind, 'delete', name, '--id', 'f00', '--force')).toMatch(new RegExp(`id "f00"[^]*Give ${id}`));
  await expect(admin.delete(name, '')).rejects.toMatchObject({ code: 'CONFLICT' });
  expect(await refusal(kind, 'delete', name, '--id', id)).toContain('--force');
  await mq.holdmq(kind, 'delete', name, '--id', id, '--force');
  expect((await admin.list()).map((other) => other.name)).not.toContain(name);
});
