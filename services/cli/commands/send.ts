import { InvalidArgumentError, type Command } from 'commander';
import type { OutgoingMessage, SendResult } from '../../client/producer/outgoing-message';
import type { Producer } from '../../client/producer/producer';
import { asHoldMQError, HoldMQError } from '../../protocol/errors';
import { LIMITS } from '../../protocol/limits';
import { checkName } from '../../protocol/names';
import { connectionOf, withConnectionFlags, type ConnectionFlags } from '../connection-flags';
import { durationMs, repeated } from '../flag-values';
import { isBlank, readLines } from '../lines';
import { count } from '../report';
import { stopSignal } from '../stop-signal';
import { remark, writeOut } from '../terminal';

interface SendFlags extends ConnectionFlags {
  readonly tag?: string;
  readonly key?: string[];
  readonly orderKey?: string;
  readonly property?: Record<string, string>;
  readonly delay?: number;
  readonly json?: boolean;
}

type Send = (body: OutgoingMessage['body']) => Promise<SendResult>;

function property(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [, name, value] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (name === undefined || value === undefined) throw new InvalidArgumentError('Write NAME=VALUE.');
  return { ...earlier, [name]: value };
}

export function addSendCommand(program: Command): void {
  withConnectionFlags(program.command('send'))
    .summary('send a message, or one for each line of input')
    .description(
      'Send BODY, or else a message for each line of standard input that is not blank. It succeeds once all are on disk.',
    )
    .argument('<topic>')
    .argument('[body]')
    .option('--tag <tag>', 'a label that consumers can filter on')
    .option('--key <key>', 'a key to find it by; may be repeated', repeated)
    .option('--order-key <key>', 'messages that share one are handled in the order sent')
    .option('--property <name=value>', 'a value for SQL filters; may be repeated', property)
    .option('--delay <duration>', 'deliver it this much later', durationMs)
    .option('--json', 'print the result as JSON')
    .addHelpText(
      'after',
      `
Examples:
  holdmq send orders '{"id":17}' --tag paid --key order-17 --property region=eu
  holdmq send reminders 'call back' --delay 30m
  holdmq send logs < app.log`,
    )
    .action(run);
}

async function run(topic: string, body: string | undefined, flags: SendFlags): Promise<void> {
  checkName('topic', topic);
  const { Producer } = await import('../../client/producer/producer.js');
  const producer = new Producer(connectionOf(flags));
  const { tag, key: keys, orderKey, property: properties, delay } = flags;
  const send: Send = (body) =>
    producer.send({ topic, body, tag, keys, orderKey, properties, deliverAt: delay && Date.now() + delay });
  try {
    if (body === undefined) {
      const { sent, skipped } = await sendLines(producer, send);
      await writeOut(
        `${flags.json ? JSON.stringify({ sent, skipped }) : `Sent ${count(sent, 'message')} to ${topic}.`}\n`,
      );
    } else {
      const result = await send(body);
      await writeOut(`${flags.json ? JSON.stringify(result) : result.messageId}\n`);
    }
  } finally {
    await producer.close();
  }
}

/**
 * A blank line is skipped, since an editor's last one would fail in every consumer as an empty message.
 * A line that is too long is refused alone. Any other failure, or a signal, ends the reading: the lines under way are
 * seen through, and the error says where to go on from.
 */
async function sendLines(producer: Producer, send: Send): Promise<{ sent: number; skipped: number }> {
  if (process.stdin.isTTY) remark('Type a message on each line. Ctrl-D ends.');
  let read = 0;
  let sent = 0;
  let skipped = 0;
  let tooLong = 0;
  let interrupted = false;
  let failure: { readonly line: number; readonly error: HoldMQError } | undefined;
  const failed = (line: number, thrown: unknown): void => {
    if (line < (failure?.line ?? Infinity)) failure = { line, error: asHoldMQError(thrown) };
    // Input such as `tail -f` may not have another line for a long time.
    process.stdin.destroy();
  };
  void stopSignal().then(() => {
    interrupted = !process.stdin.readableEnded;
    remark('Finishing the lines under way. A second Ctrl-C gives them up.');
    process.stdin.destroy();
  });

  try {
    for await (const lines of readLines(process.stdin, LIMITS.bodyBytes)) {
      for (const { number, bytes } of lines) {
        if (bytes && isBlank(bytes)) {
          skipped++;
        } else if (bytes) {
          send(bytes).then(
            () => sent++,
            (error) => failed(number, error),
          );
        } else {
          tooLong++;
          remark(`Line ${number} was not sent: it is longer than the limit of ${LIMITS.bodyBytes} bytes.`);
        }
      }
      read += lines.length;
      await producer.ready();
    }
  } catch (error) {
    if (!failure && !interrupted) throw error;
  }
  await producer.close();
  if (skipped > 0) remark(`Skipped ${count(skipped, 'blank line')}.`);

  if (failure) {
    const { line, error } = failure;
    const problem = `${error.problem} Line ${line} is the first that failed. Stored: ${count(sent, 'message')}.`;
    throw new HoldMQError(error.code, line === 1 && sent === 0 ? error.problem : problem, error.remedy);
  }
  if (interrupted) {
    const problem = `Interrupted after ${count(read, 'line')}. Stored: ${count(sent, 'message')}.`;
    throw new HoldMQError('CLOSED', problem, `To go on, send the input from line ${read + 1}.`);
  }
  if (tooLong > 0) {
    const problem = `Too long: ${count(tooLong, 'message')}. Stored: ${count(sent, 'message')}.`;
    throw new HoldMQError('MESSAGE_TOO_LARGE', problem, 'Split or shorten the lines named above.');
  }
  return { sent, skipped };
}
