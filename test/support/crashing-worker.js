// A consumer that the message "deadly" kills. It prints each message that it finishes, with its attempt.
const { writeSync } = require('node:fs');
const { setTimeout } = require('node:timers/promises');
const { PushConsumer } = require('../../dist');

const [namesrv, group, topic] = process.argv.slice(2);
const consumer = new PushConsumer({ namesrv, group, maxAttempts: 2, concurrency: 4 }).subscribe(topic);
consumer.start(async ({ body, attempt }) => {
  await setTimeout(`${body}` === 'deadly' ? 5 : 20);
  if (`${body}` === 'deadly') process.kill(process.pid, 'SIGKILL');
  else writeSync(1, `${body}#${attempt}\n`);
});
process.stdin.on('end', () => consumer.close()).resume();
