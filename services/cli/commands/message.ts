import { Option, type Command } from 'commander';
import type { Admin } from '../../client/admin/admin';
import type { MessageList, SearchResult } from '../../client/admin/message-admin';
import { messageJson } from '../../client/admin/stored-message';
import { onThoseThatAnswered } from '../../client/admin/wording';
import { quote } from '../../protocol/errors';
import { LIMITS } from '../../protocol/limits';
import { adminCommand, withAdmin, type AdminFlags } from '../admin-command';
import { wholeNumber } from '../flag-values';
import { messageDetails, messageTable } from '../message-view';
import { report, reportGaps } from '../report';
import { remark } from '../terminal';

const DEFAULT_LIMIT = 20;

interface MessageFlags extends AdminFlags {
  readonly topic?: string;
  readonly limit?: number;
  readonly before?: string;
}

export const limitOption = (): Option =>
  new Option('--limit <n>', `at most this many (default: ${DEFAULT_LIMIT})`).argParser(
    wholeNumber(1, LIMITS.listedMessages),
  );

export async function reportMessages(flags: AdminFlags, list: MessageList, forPeople: () => string): Promise<void> {
  await report(flags, { ...list, messages: list.messages.map(messageJson) }, forPeople);
  reportGaps(list);
}

function remarkIfTruncated({ messages, truncated }: SearchResult, limit = DEFAULT_LIMIT): void {
  if (!truncated) return;
  const why = messages.length < limit ? 'they are too large for one answer' : 'of the limit';
  remark(`incomplete: More messages match. The search stopped at ${messages.length}, because ${why}.`);
}

async function get(admin: Admin, flags: MessageFlags, idOrPlace: string): Promise<void> {
  const found = await admin.messages.get(idOrPlace, flags.topic);
  await reportMessages(flags, found, () => found.messages.map(messageDetails).join('\n\n'));
  remarkIfTruncated(found);
}

async function find(admin: Admin, flags: MessageFlags, key: string): Promise<void> {
  const found = await admin.messages.find({ topic: flags.topic, key, limit: flags.limit });
  await reportMessages(flags, found, () =>
    found.messages.length === 0
      ? `No message was found with the key ${quote(key)}${onThoseThatAnswered(found)}.`
      : messageTable(found.messages, {
          title: 'GROUPS',
          cell: ({ groups }) => groups.map(({ group, state }) => `${group}: ${state}`).join(', '),
        }),
  );
  remarkIfTruncated(found, flags.limit);
}

async function list(admin: Admin, flags: MessageFlags, topic: string): Promise<void> {
  const found = await admin.messages.browse(topic, { before: flags.before, limit: flags.limit });
  await reportMessages(flags, found, () =>
    found.messages.length === 0 ? `No messages${onThoseThatAnswered(found)}.` : messageTable(found.messages),
  );
}

export function addMessageCommands(program: Command): void {
  const message = program.command('message').description('find a message, and see what became of it');
  adminCommand(message, 'get <id>', {
    summary: 'show a message, and where it stands with each group',
    details: 'Give its id, or its place as TOPIC/BROKER/QUEUE/OFFSET.',
    examples: ['message get 3f9c0a51d27e44b8a6c1', 'message get orders/broker-0/3/17 --json'],
  })
    .option('--topic <topic>', 'search only this topic')
    .action(withAdmin(get));
  adminCommand(message, 'find <key>', {
    summary: 'find the messages that have a key or an order key',
    examples: ['message find order-17', 'message find order-17 --topic orders'],
  })
    .option('--topic <topic>', 'search only this topic')
    .addOption(limitOption())
    .action(withAdmin(find));
  adminCommand(message, 'list <topic>', {
    summary: "list a topic's newest messages",
    examples: ['message list orders', 'message list orders --before "2h ago" --limit 100'],
  })
    .option('--before <time>', 'only messages stored before a time, or a duration and "ago"')
    .addOption(limitOption())
    .action(withAdmin(list));
}
