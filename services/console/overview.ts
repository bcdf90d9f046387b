import type { ClusterStatus } from '../client/admin/cluster-status';
import type { GroupInfo } from '../client/admin/descriptions';
import type { GroupProgress } from '../client/admin/group-progress';
import type { Workspace } from './workspace';

export interface GroupSummary extends GroupInfo, Pick<GroupProgress, 'lag' | 'lagIsUpperBound' | 'deadLetters'> {
  readonly members: number;
}

/** What every page asks for every few seconds, and draws its charts from. */
export interface Overview extends Pick<ClusterStatus, 'brokers' | 'topics' | 'unreachable'> {
  readonly groups: GroupSummary[];
}

export async function readOverview({ admin, caller }: Workspace): Promise<Overview> {
  caller.requireSomeRight();
  const [{ brokers, topics, unreachable }, groups] = await Promise.all([admin.status(), admin.groups.allProgress()]);
  return {
    brokers,
    unreachable,
    topics: topics.filter(({ name }) => caller.may('any', 'topic', name)),
    groups: groups
      .filter(({ group }) => caller.may('any', 'group', group.name))
      .map(({ group, lag, lagIsUpperBound, deadLetters, members }) => {
        return { ...group, lag, lagIsUpperBound, deadLetters, members: members.length };
      }),
  };
}
