import type { Command } from 'commander';
import type { Admin } from '../../client/admin/admin';
import type { BrokerReport, BrokerStatus } from '../../client/admin/cluster-status';
import { systemClock } from '../../runtime/clock';
import { formatDuration, formatSize } from '../../runtime/units';
import { adminCommand, withAdmin, type AdminFlags } from '../admin-command';
import { count, paragraphs, report, reportGaps, table, type Column } from '../report';

const reported = (title: string, cell: (from: BrokerReport) => string | number): Column<BrokerStatus> => ({
  title,
  cell: (broker) => (broker.report ? cell(broker.report) : ''),
  right: true,
});

async function showStatus(admin: Admin, flags: AdminFlags): Promise<void> {
  const status = await admin.status();
  const { brokers, topics, groups, problems, provisional } = status;
  await report(flags, status, () =>
    paragraphs(
      brokers.length === 0
        ? 'No broker has registered with namesrv.'
        : table(brokers, [
            { title: 'BROKER', cell: ({ name }) => name },
            { title: 'ADDRESS', cell: ({ address }) => address },
            { title: 'HEALTH', cell: ({ health }) => (health === 'retired' ? '' : health) },
            { title: 'STATE', cell: ({ state }) => state },
            { title: 'WRITABLE', cell: ({ writable }) => (writable ? 'yes' : 'no') },
            reported('UPTIME', ({ startedAtMs }) => formatDuration(Math.max(0, systemClock.nowMs() - startedAtMs))),
            reported('LOG', ({ logBytes }) => formatSize(logBytes)),
            reported('DISK FREE', ({ diskFreeBytes }) => formatSize(diskFreeBytes)),
            reported('HELD PULLS', ({ heldPulls }) => heldPulls),
            reported('TIMERS', ({ pendingTimers }) => pendingTimers),
            reported('DEAD LETTERS', ({ deadLetters }) => deadLetters),
          ]),
      provisional
        ? 'The topics and groups are not all known yet.'
        : `${count(topics.length, 'topic')}, ${count(groups.length, 'group')}`,
      ...problems.map(
        ({ broker, code, problem, remedy }) => `[${code}] ${broker ?? 'namesrv'}: ${problem}\n  ${remedy}`,
      ),
    ),
  );
  reportGaps(status);
  if (provisional) process.exitCode = 1;
}

export function addClusterCommands(program: Command): void {
  adminCommand(program.command('cluster').description('see the health of the cluster'), 'status', {
    summary: 'show the brokers, and the problems that they report',
    details:
      'It fails if a broker is down or unreachable, or namesrv has not heard from it. For causes and remedies, run holdmq doctor.',
    examples: ['cluster status', 'cluster status --namesrv namesrv-0:9876,namesrv-1:9876 --json'],
  }).action(withAdmin(showStatus));
}
