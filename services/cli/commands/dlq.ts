import type { Command } from 'commander';
import type { Admin } from '../../client/admin/admin';
import type { DeadLetterList } from '../../client/admin/dead-letter-admin';
import { formatPlace } from '../../client/admin/stored-message';
import { onThoseThatAnswered } from '../../client/admin/wording';
import { quote } from '../../protocol/errors';
import { adminCommand, withAdmin, type AdminFlags } from '../admin-command';
import { confirm, withForce, type ForceFlag } from '../confirm';
import { bodyExcerpt, excerpt } from '../message-view';
import { count, paragraphs, report, reportGaps, table, time } from '../report';
import { remark } from '../terminal';
import { limitOption, reportMessages } from './message';

type ChangeFlags = AdminFlags & ForceFlag;

const RESOLUTIONS = {
  redrive: { done: 'Redrove', consequence: 'delivered to it again' },
  purge: { done: 'Purged', consequence: 'discarded for good' },
};

const totalText = (group: string, found: DeadLetterList): string =>
  `Group ${group} has ${count(found.knownTotal, 'dead letter')}${onThoseThatAnswered(found)}.`;

async function list(admin: Admin, flags: AdminFlags & { limit?: number }, group: string): Promise<void> {
  const found = await admin.deadLetters.list(group, { limit: flags.limit });
  const { messages, knownTotal } = found;
  await reportMessages(flags, found, () =>
    paragraphs(
      messages.length > 0 &&
        table(messages, [
          { title: 'FAILED', cell: ({ failure, storedAtMs }) => time(failure?.failedAtMs ?? storedAtMs) },
          { title: 'ID', cell: ({ messageId }) => messageId },
          { title: 'TOPIC', cell: ({ failure }) => failure?.topic ?? '' },
          { title: 'KEYS', cell: ({ keys }) => excerpt(keys.join(' ')) },
          { title: 'ATTEMPTS', cell: ({ failure }) => failure?.attempts ?? 0 },
          { title: 'LAST ERROR', cell: ({ failure }) => excerpt(failure?.lastError ?? '') },
          { title: 'BODY', cell: bodyExcerpt },
        ]),
      totalText(group, found) + (knownTotal > messages.length ? ' These are the oldest; see --limit.' : ''),
    ),
  );
}

const resolve =
  (action: keyof typeof RESOLUTIONS) =>
  async (admin: Admin, flags: ChangeFlags, group: string, ids: string[]): Promise<void> => {
    const { done, consequence } = RESOLUTIONS[action];
    const messageIds = ids.length > 0 ? [...new Set(ids)] : undefined;
    const all = messageIds ? undefined : await admin.deadLetters.list(group, { limit: 1 });
    const total = messageIds?.length ?? all!.knownTotal;
    // More may fail, or a broker return, while the question is open.
    if (all) await confirm(flags, `${totalText(group, all)} Those and any others will be ${consequence}.`);
    else if (action === 'purge')
      await confirm(flags, `${count(total, 'dead letter')} of group ${group} will be ${consequence}.`);
    const { SingleBar } = await import('cli-progress');
    const bar = new SingleBar({ format: '{bar} {value} of {total}', clearOnComplete: true, linewrap: true });
    bar.start(total, 0);
    const working = admin.deadLetters[action](group, { messageIds, onProgress: (resolved) => bar.update(resolved) });
    const result = await working.finally(() => bar.stop());
    const hadNone = result.resolved + result.unresolved.length === 0;
    const why = hadNone
      ? ` Group ${group} has none${messageIds ? ' of those' : ''}${onThoseThatAnswered(result)}.`
      : '';
    await report(flags, result, () => `${done} ${count(result.resolved, 'dead letter')}.${why}`);
    reportGaps(result);
    for (const { code, problem, remedy } of result.unresolved) remark(`[${code}] ${problem} ${remedy}`);
    if (result.unresolved.length > 0) process.exitCode = 1;
  };

async function add(admin: Admin, flags: ChangeFlags & { topic?: string }, group: string, id: string): Promise<void> {
  await confirm(
    flags,
    `Group ${group} will go on without message ${quote(id)}, also with later ones of its order key.`,
  );
  const places = await admin.deadLetters.add(group, id, flags.topic);
  await report(
    flags,
    { places },
    () => `Made ${places.map(formatPlace).join(' and ')} a dead letter of group ${group}.`,
  );
}

export function addDeadLetterCommands(program: Command): void {
  const dlq = program.command('dlq').description("read, redrive and purge a group's dead letters");
  adminCommand(dlq, 'list <group>', {
    summary: "list a group's dead letters with their last errors, oldest first",
    examples: ['dlq list billing', 'dlq list billing --limit 1000 --json'],
  })
    .addOption(limitOption())
    .action(withAdmin(list));
  withForce(
    adminCommand(dlq, 'redrive <group> [ids...]', {
      summary: 'deliver dead letters again, to that group alone',
      details: 'They start again from attempt 1. With no ids, all of them go.',
      examples: ['dlq redrive billing', 'dlq redrive billing 3f9c0a51d27e44b8a6c1'],
    }),
  ).action(withAdmin(resolve('redrive')));
  withForce(
    adminCommand(dlq, 'purge <group> [ids...]', {
      summary: 'discard dead letters',
      details: 'With no ids, all of them go.',
      examples: ['dlq purge billing', 'dlq purge billing 3f9c0a51d27e44b8a6c1'],
    }),
  ).action(withAdmin(resolve('purge')));
  withForce(
    adminCommand(dlq, 'add <group> <id>', {
      summary: 'make one stuck message a dead letter, so that those behind it go on',
      details: 'Give its id, or its place as holdmq doctor prints it.',
      examples: ['dlq add billing orders/broker-0/3/17', 'dlq add billing 3f9c0a51d27e44b8a6c1'],
    }),
  )
    .option('--topic <topic>', 'search only this topic for the id')
    .action(withAdmin(add));
}
