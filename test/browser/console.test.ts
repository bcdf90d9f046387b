import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Browser, Locator, Page } from 'playwright-core';
import { deferred } from '../../services/runtime/deferred';
import { launchChromium } from '../support/admin/browser';
import { startOperated, type Operated } from '../support/admin/operator';
import { eventually } from '../support/eventually';
import { ServiceProcess } from '../support/processes';

const SCREENSHOTS = join(__dirname, '../../.cache/screenshots');
const USERS = [
  { name: 'root', password: 'pässword', cluster: ['admin', 'broker'] },
  { name: 'ana', password: 'secret', topics: { 'shop-*': ['consume'] }, groups: { 'shop-*': ['consume'] } },
];
const AS_ROOT = ['--user', 'root', '--password', 'pässword', '--no-tls'];

const directory = mkdtempSync(join(tmpdir(), 'holdmq-'));
const consoles: ServiceProcess[] = [];
let mq: Operated;
let browser: Browser;
let page: Page;
let mishaps: string[];

async function startConsole(...args: string[]) {
  consoles.push(new ServiceProcess(['console', '--namesrv', mq.cluster.namesrv, '--no-tls', ...args]));
  return `http://${(await consoles.at(-1)!.start()).address}/`;
}

let url: string;

beforeAll(async () => {
  const users = ['--users', join(directory, 'users.yaml')];
  writeFileSync(users[1], JSON.stringify({ users: USERS }));
  mkdirSync(SCREENSHOTS, { recursive: true });
  const options = { brokers: 2, namesrvArgs: users, brokerArgs: [...users, ...AS_ROOT] };
  mq = await startOperated(options, { user: 'root', password: 'pässword', tls: false });
  url = await startConsole(...users);
  browser = await launchChromium();
});

afterAll(async () => {
  await Promise.all([browser?.close(), ...consoles.map((service) => service.kill())]);
  await mq.destroy();
  rmSync(directory, { recursive: true });
});

beforeEach(async () => {
  page = await browser.newPage({ viewport: { width: 1360, height: 900 } });
  page.setDefaultTimeout(60_000);
  mishaps = [];
  page.on('pageerror', (error) => mishaps.push(String(error)));
  page.on('console', (entry) => entry.text().includes('Content Security Policy') && mishaps.push(entry.text()));
  page.on('request', (request) => new URL(request.url()).hostname !== '127.0.0.1' && mishaps.push(request.url()));
});

afterEach(async () => {
  await Promise.all([page.close(), mq.closeConsumers()]);
  expect(mishaps).toEqual([]);
});

const shows = (locator: Locator, text: string | RegExp) =>
  eventually(async () => expect(await locator.innerText()).toMatch(text));
const stat = (name: string) => page.getByRole('group', { name, exact: true }).locator('strong');
const press = (name: string) => page.getByRole('button', { name, exact: true }).click();
const follow = (name: string) => page.getByRole('link', { name, exact: true }).first().click();
const screenshot = (name: string) => page.screenshot({ path: join(SCREENSHOTS, `${name}.png`) });

async function signIn(user = 'root', password = 'pässword') {
  await page.getByLabel('User').fill(user);
  await page.getByLabel('Password').fill(password);
  await press('Sign in');
}

async function open(view = '', ...credentials: string[]) {
  await page.goto(url + view);
  await signIn(...credentials);
}

test('an operator finds a failing message by key, reads its error, redrives it and sees the lag fall', async () => {
  await mq.admin.topics.create('orders');
  const charged = deferred<void>();
  let mended = false;
  await mq.consume(
    'orders',
    { group: 'billing', instanceName: 'worker-a', maxAttempts: 2, retryDelaysMs: [1] },
    ({ keys }) => {
      if (keys[0] !== 'order-17') return undefined;
      if (!mended) throw new Error('card declined');
      return charged.promise;
    },
  );
  for (let order = 10; order < 20; order++) await mq.send('orders', 1, { keys: [`order-${order}`] });

  await open();
  await shows(stat('Dead letters'), /^1$/);
  await screenshot('overview');
  await follow('Messages');
  await page.getByLabel('Key or message id').fill(' order-17 ');
  await press('Search');
  await page
    .getByRole('row', { name: /order-17.*billing: dead/ })
    .getByRole('link')
    .click();
  const fate = page.getByRole('listitem', { name: 'billing' });
  await shows(fate, /2 failed attempts[^]*card declined/);
  await screenshot('message');

  mended = true;
  await press('Redrive');
  await shows(fate, /in flight/);
  await fate.getByRole('link').click();
  await shows(stat('Lag'), /^1$/);
  await shows(stat('Dead letters'), /^0$/);
  await shows(page.getByRole('region', { name: 'Ownership' }), /worker-a/);
  charged.resolve();
  await shows(stat('Lag'), /^0$/);
  await press('Switch between light and dark');
  await screenshot('group-dark');
});

test('a test send comes back as text, whatever it holds', async () => {
  const markup = `<img src=x onerror="document.title='ran'"><script>document.title='ran'</script>订单`;
  await mq.admin.topics.create('notes');
  await open('#send');
  await page.getByLabel('Topic').selectOption('notes');
  for (const field of ['Tag', 'Keys', 'Body']) await page.getByLabel(field).fill(markup);
  await page.getByLabel('Properties').fill(`<b>name</b> = ${markup}\n`);
  // The page draws itself again meanwhile, and must keep what was typed.
  await page.waitForResponse('**/api/overview');
  await page.waitForResponse('**/api/overview');
  await press('Send');
  await page.getByRole('status').getByRole('link').click();

  const drawer = page.getByRole('dialog');
  await eventually(async () => expect((await drawer.innerText()).split(markup)).toHaveLength(5));
  await shows(page.getByRole('region', { name: 'Newest' }), markup);
  expect(await page.locator('main :is(img, script, b)').count()).toBe(0);
  expect(await page.title()).toBe('HoldMQ');
});

test('a reset is previewed before it is made, and a changed choice withdraws the preview', async () => {
  await mq.admin.topics.create('clicks');
  await mq.admin.groups.subscribe('analytics', 'clicks');
  await mq.send('clicks', 12);
  await open('#groups?group=analytics');
  await shows(page.getByRole('list', { name: 'Needs attention' }), /No member/);
  await press('Reset offsets');
  await press('Preview');
  await shows(page.getByRole('dialog'), /already there/);
  await page.getByLabel('Go to').selectOption('latest');
  await page.getByRole('button', { name: 'Reset analytics' }).waitFor({ state: 'detached' });
  await press('Preview');
  await shows(page.getByRole('dialog'), /skip 12/);
  expect((await mq.admin.groups.progress('analytics')).lag).toBe(12);
  await press('Reset analytics');
  await shows(stat('Lag'), /^0$/);
});

test('dead letters are purged only after a question', async () => {
  await mq.admin.topics.create('mail');
  await mq.send('mail', 3);
  await mq.consume('mail', { group: 'mailer', maxAttempts: 1 }, () => Promise.reject(new Error('mailbox full')));
  await open('#dead-letters?group=mailer');
  const letters = page.getByRole('region', { name: 'mailer' });
  await shows(letters, /3 dead letters[^]*mailbox full/);
  await press('Purge all');
  await press('Cancel');
  expect((await mq.admin.deadLetters.list('mailer')).total).toBe(3);
  await press('Purge all');
  await page.getByRole('dialog').getByRole('button', { name: 'Purge' }).click();
  await shows(letters, /No dead letters/);
});

test('users sign in, have their own rights, and sign out', async () => {
  for (const name of ['shop-carts', 'salaries']) {
    await mq.admin.topics.create(name);
    await mq.admin.groups.subscribe(`${name}-reader`, name);
  }
  await open('', 'ana', 'guess');
  await shows(page.getByRole('alert'), /name or password is wrong/);
  await screenshot('sign-in');
  await signIn('ana', 'secret');
  await shows(page.getByRole('region', { name: 'Groups' }), /shop-carts-reader/);
  expect(await page.locator('body').innerText()).not.toContain('salaries');
  await follow('shop-carts-reader');
  await press('Pause');
  await shows(page.getByRole('alert'), /"ana" has no admin right/);
  await press('ana');
  await page.getByLabel('Password').waitFor();
});

test('another website cannot drive a console that has no sign-in', async () => {
  await mq.admin.groups.create('target');
  const unguarded = await startConsole(...AS_ROOT);
  const site = createServer((_request, response) =>
    response.setHeader('content-type', 'text/html').end('<p>Another site'),
  );
  await once(site.listen(0, '127.0.0.1'), 'listening');
  const pauseFrom = async (origin: string) => {
    await page.goto(origin);
    await page.evaluate(async (target) => {
      const request = { method: 'POST', body: JSON.stringify({ group: 'target', paused: true }) };
      await Promise.allSettled([
        fetch(target, { ...request, mode: 'no-cors' }),
        fetch(target, { ...request, headers: { 'content-type': 'application/json' } }),
      ]);
    }, `${unguarded}api/pause`);
    return (await mq.admin.groups.get('target')).paused;
  };
  try {
    expect(await pauseFrom(`http://127.0.0.1:${site.address().port}/`)).toBe(false);
    expect(await pauseFrom(unguarded)).toBe(true);
  } finally {
    site.close().closeAllConnections();
  }
});

test('with a broker down, the lag is shown as unknown', async () => {
  await mq.admin.groups.create('any');
  await open();
  await shows(stat('Brokers up'), /^2$/);
  await mq.cluster.brokers[1].kill();
  await shows(page.getByRole('row', { name: /^broker-1/ }), /Down/);
  await shows(stat('Total lag'), /^unknown$/);
  await screenshot('broker-down');
});
