// A producing or consuming application that writes all it does to a history (see history.ts). It is JavaScript, so that
// it also runs in the image. SIGTERM stops it gracefully. SIGUSR2 makes one handler wait until it is aborted.
//
//   node app.js '{"role": "consumer", "name": "a", "history": "/tmp/h", "topic": "t", "group": "g", "namesrv": "..."}'
const { randomBytes } = require('node:crypto');
const { once } = require('node:events');
const { openSync, writeSync } = require('node:fs');
const { setTimeout } = require('node:timers/promises');

const settings = { perSecond: 100, handlerMs: 10, ...JSON.parse(process.argv[2]) };
const client = require(settings.sidecar ? './through-sidecar' : './through-library');

const TICK_MS = 50;
const ORDER_KEYS = 47;
/** One message in this many fails its first attempt, so that retries meet the faults too. */
const FAILS_EVERY = 53;
const ID_BYTES = 64;

/** Keeps its names apart from those of its earlier lives. */
const life = `${settings.name}.${randomBytes(3).toString('hex')}`;
const file = openSync(settings.history, 'a');
const note = (event) => writeSync(file, `${JSON.stringify({ ...event, by: settings.name, atMs: Date.now() })}\n`);
const stopped = once(process, 'SIGTERM');

/** Half of its messages have an order key. */
async function produce() {
  const producer = client.producer(settings);
  let [count, keySet, stopping] = [0, 0, false];
  void stopped.then(() => (stopping = true));
  const draft = () => {
    const id = `${life}/${++count}`;
    const key = count % 2 === 0 ? `${life}/${keySet}/${count % ORDER_KEYS}` : undefined;
    note({ type: 'sent', id, key });
    return {
      message: { body: Buffer.from(id), orderKey: key },
      confirm: (broker) => note({ type: 'confirmed', id, broker }),
      fail: (error) => note({ type: 'failed', id, error: error.message }),
    };
  };
  note({ type: 'ready' });
  while (!stopping) {
    const drafts = Array.from({ length: Math.ceil((settings.perSecond * TICK_MS) / 1000) }, draft);
    const [inOrder] = await Promise.all([producer.send(drafts), setTimeout(TICK_MS)]);
    if (!inOrder) keySet++;
  }
  await producer.close();
}

async function consume() {
  let [runs, stallNext] = [0, false];
  process.on('SIGUSR2', () => (stallNext = true));
  const close = await client.consume(settings, async (message, { epoch, signal }) => {
    const { body, broker, queueId, offset, attempt, orderKey } = message;
    const [id, run] = [body.toString('latin1', 0, ID_BYTES).trim(), `${life}/${++runs}`];
    const stalls = stallNext && orderKey !== '';
    if (stalls) stallNext = false;
    note({ type: 'started', id, run, queue: `${broker}/${queueId}`, offset, epoch, stalls: stalls || undefined });
    try {
      await setTimeout(stalls ? 2 ** 30 : settings.handlerMs, undefined, { signal });
    } catch (error) {
      note({ type: 'aborted', id, run, reason: signal.reason.code });
      throw error;
    }
    const fails = attempt === 1 && Number(id.split('/')[1]) % FAILS_EVERY === 0;
    note({ type: fails ? 'threw' : 'handled', id, run });
    if (fails) throw new Error('Its first attempt is meant to fail.');
  });
  note({ type: 'ready' });
  await stopped;
  await close();
}

void (settings.role === 'producer' ? produce() : consume());
