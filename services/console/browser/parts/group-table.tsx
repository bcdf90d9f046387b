import type { VNode } from 'preact';
import type { GroupSummary } from '../../overview';
import { lagText, number } from '../format';
import { linkTo } from '../route';
import { Table } from './table';

export function GroupState({ paused, members }: Pick<GroupSummary, 'paused' | 'members'>): VNode {
  if (paused) return <span class="status warn">Paused</span>;
  if (members === null) return <span class="status warn">Unknown</span>;
  return members > 0 ? <span class="status good">Consuming</span> : <span class="status">No members</span>;
}

const deadLetters = ({ name, deadLetters: amount }: GroupSummary): VNode | string =>
  amount ? (
    <a class="pill bad" href={linkTo('dead-letters', { group: name })}>
      {number(amount)}
    </a>
  ) : (
    number(amount)
  );

export const GroupTable = ({ groups }: { readonly groups: readonly GroupSummary[] }): VNode => (
  <Table
    rows={groups}
    whenEmpty="No groups yet. One is made when its first consumer subscribes."
    columns={[
      { title: 'Group', cell: ({ name }) => <a href={linkTo('groups', { group: name })}>{name}</a> },
      { title: 'State', cell: (group) => <GroupState {...group} /> },
      {
        title: 'Topics',
        kind: 'text',
        cell: ({ subscriptions }) => subscriptions.map(({ topic }) => topic).join(', '),
      },
      { title: 'Members', kind: 'amount', cell: ({ members }) => number(members) },
      { title: 'Lag', kind: 'amount', cell: lagText },
      { title: 'Dead letters', kind: 'amount', cell: deadLetters },
    ]}
  />
);
