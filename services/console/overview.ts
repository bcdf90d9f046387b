import type { ClusterStatus } from '../client/admin/cluster-status';
import type { GroupInfo } from '../client/admin/descriptions';
import type { GroupProgress } from '../client/admin/group-progress';
import type { Workspace } from './workspace';

export interface GroupSummary extends GroupInfo, Pick<GroupProgress, 'lag' | 'lagIsUpperBound' | 'deadLetters'> {
  /** Null while namesrv cannot tell. */
  readonly members: number | null;
}

/** What every page asks for every few seconds, and draws its charts from. */
export interface Overview extends Pick<ClusterStatus, 'brokers' | 'topics' | 'unreachable' | 'provisional'> {
  readonly groups: GroupSummary[];
}

const summary = ({
  group,
  lag,
  lagIsUpperBound,
  deadLetters,
  members,
  membersUnknown,
}: GroupProgress): GroupSummary => ({
  ...group,
  lag,
  lagIsUpperBound,
  deadLetters,
  members: membersUnknown ? null : members.length,
});

const UNKNOWN_FIGURES = { lag: null, lagIsUpperBound: false, deadLetters: null, members: null };

export async function readOverview({ admin, caller }: Workspace): Promise<Overview> {
  caller.requireSomeRight();
  const { brokers, topics, groups, unreachable, provisional } = await admin.status();
  const summaries = provisional
    ? groups.map((group) => ({ ...group, ...UNKNOWN_FIGURES }))
    : (await admin.groups.allProgress()).map(summary);
  return {
    brokers,
    unreachable,
    provisional,
    topics: topics.filter(({ name }) => caller.may('any', 'topic', name)),
    groups: summaries.filter(({ name }) => caller.may('any', 'group', name)),
  };
}
