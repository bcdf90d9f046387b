// A consumer whose first handler blocks the event loop. It prints each message that it finishes, and each warning.
const { PushConsumer } = require('../../dist');

const [namesrv, group, topic, blockMs, sessionTimeoutMs] = process.argv.slice(2);
const onWarning = ({ message }) => console.log(`warning: ${message}`);
const consumer = new PushConsumer({ namesrv, group, concurrency: 1, sessionTimeoutMs, onWarning }).subscribe(topic);
consumer.start(({ body }) => {
  console.log(`started ${body}`);
  if (`${body}` === 'slow') Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, Number(blockMs));
  console.log(`finished ${body}`);
});
process.stdin.on('end', () => consumer.close()).resume();
