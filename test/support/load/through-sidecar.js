// How app.js reaches the cluster as a program in any language would: a stock gRPC client and the public proto.
const { dirname, join } = require('node:path');
const { setTimeout } = require('node:timers/promises');
const { promisify } = require('node:util');
const { credentials, loadPackageDefinition } = require('@grpc/grpc-js');
const { loadSync } = require('@grpc/proto-loader');

const includeDirs = [join(dirname(require.resolve('holdmq/package.json')), 'proto')];
const { holdmq } = loadPackageDefinition(
  loadSync('holdmq/v1/sidecar.proto', { includeDirs, longs: Number, defaults: true }),
);

const REOPEN_MS = 200;

/** Between containers a sidecar can vanish without a word, and come back at another address. */
const CHANNEL_OPTIONS = {
  'grpc.keepalive_time_ms': 5000,
  'grpc.keepalive_timeout_ms': 15_000,
  'grpc.max_reconnect_backoff_ms': 1000,
  'grpc.dns_min_time_between_resolutions_ms': 1000,
};

const dial = (address) => new holdmq.v1.SidecarService(address, credentials.createInsecure(), CHANNEL_OPTIONS);

exports.producer = ({ sidecar, topic }) => {
  const client = dial(sidecar);
  const publish = promisify(client.Publish).bind(client);
  return {
    /** Resolves false if the call failed. It may still be at work then, so later calls could overtake it. */
    async send(drafts) {
      try {
        const { results } = await publish({ topic, messages: drafts.map(({ message }) => message) });
        results.forEach(({ error }, at) => (error ? drafts[at].fail(new Error(error.problem)) : drafts[at].confirm()));
        return true;
      } catch (error) {
        for (const { fail } of drafts) fail(error);
        return false;
      }
    },
    close: () => client.close(),
  };
};

function subscribe(client, interest, handler) {
  const stream = client.Subscribe();
  const running = new Map();
  let leaving = false;
  const leaveIfIdle = () => leaving && running.size === 0 && stream.end();

  async function handle({ receiptHandle, message, epoch, ...place }) {
    const controller = new AbortController();
    running.set(receiptHandle, controller);
    try {
      await handler({ ...message, ...place }, { epoch, signal: controller.signal });
      stream.write({ acks: [receiptHandle] });
    } catch (error) {
      if (!controller.signal.aborted) stream.write({ nacks: [{ receiptHandle, error: error.message }] });
    }
    if (running.get(receiptHandle) === controller) running.delete(receiptHandle);
    leaveIfIdle();
  }

  stream.on('error', (error) => console.error(`The stream ended: ${error.message}`));
  stream.on('data', ({ deliveries, aborts }) => {
    for (const { receiptHandle, error } of aborts) running.get(receiptHandle)?.abort(error);
    // What was on its way when the credit ended is left unsettled, and so goes to another member.
    if (!leaving) deliveries.forEach(handle);
  });
  stream.write({ interest });
  return {
    ended: new Promise((resolve) => stream.on('status', resolve)).then(() => {
      leaving = true;
      for (const controller of running.values()) controller.abort({ code: 'UNAVAILABLE' });
    }),
    leave() {
      if (leaving) return;
      leaving = true;
      stream.write({ credit: 0 });
      leaveIfIdle();
    },
  };
}

exports.consume = ({ sidecar, topic, group }, handler) => {
  const client = dial(sidecar);
  let [current, closing] = [undefined, false];
  const subscribing = (async () => {
    while (!closing) {
      current = subscribe(client, { topic, group }, handler);
      await current.ended;
      if (!closing) await setTimeout(REOPEN_MS);
    }
  })();
  return async () => {
    closing = true;
    current.leave();
    await subscribing;
    client.close();
  };
};
