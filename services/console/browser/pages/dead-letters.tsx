import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { MessageJson } from '../../../client/admin/stored-message';
import { onThoseThatAnswered } from '../../../client/admin/wording';
import { deadLetterTopic } from '../../../protocol/names';
import { call } from '../api';
import { count, number, shortId, time } from '../format';
import { Dialog } from '../parts/dialog';
import { MessageDrawer } from '../parts/message-drawer';
import { Failure, Gaps, Success } from '../parts/notices';
import { Card, PageHeader, type PageProps } from '../parts/page';
import { Table, type Column } from '../parts/table';
import { useAction, useQuery } from '../requests';
import { goTo, linkTo } from '../route';

const LISTED = 100;
const REFRESH_PERIOD_MS = 5000;

const RESOLUTIONS = {
  redrive: { verb: 'Redrive', done: 'Redrove', consequence: 'delivered to it again, from attempt 1', tone: 'primary' },
  purge: { verb: 'Purge', done: 'Purged', consequence: 'discarded for good', tone: 'danger' },
};

interface Resolution {
  readonly how: keyof typeof RESOLUTIONS;
  /** Absent for all. */
  readonly messageIds?: string[];
}

const columns = (group: string, actions: (messageIds: string[]) => VNode): Column<MessageJson>[] => [
  {
    title: 'Id',
    cell: ({ messageId: id }) => (
      <a class="mono" href={linkTo('dead-letters', { group, id })} title={id}>
        {shortId(id)}
      </a>
    ),
  },
  { title: 'Failed', cell: ({ failure, storedAtMs }) => time(failure?.failedAtMs ?? storedAtMs) },
  { title: 'Topic', cell: ({ failure }) => failure?.topic },
  { title: 'Keys', cell: ({ keys }) => <span class="label">{keys.join(', ')}</span> },
  { title: 'Attempts', kind: 'amount', cell: ({ failure }) => failure?.attempts },
  { title: 'Last error', kind: 'text', cell: ({ failure }) => failure?.lastError },
  { title: '', kind: 'amount', cell: ({ messageId }) => actions([messageId]) },
];

function Letters({ group }: { readonly group: string }): VNode {
  const { data, error } = useQuery(group, () => call('deadLetters', { group, limit: LISTED }), REFRESH_PERIOD_MS);
  const [asked, setAsked] = useState<Resolution | undefined>(undefined);
  const resolve = useAction(async ({ how, messageIds }: Resolution) => {
    setAsked(undefined);
    return { how, ...(await call(how, { group, messageIds })) };
  });
  if (!data) return <Failure error={error} />;
  const actions = (messageIds?: string[]): VNode => (
    <>
      <button
        class={messageIds ? 'quiet' : 'primary'}
        disabled={resolve.busy}
        onClick={() => (messageIds ? resolve.start : setAsked)({ how: 'redrive', messageIds })}
      >
        Redrive{!messageIds && ' all'}
      </button>
      <button
        class={messageIds && 'quiet'}
        disabled={resolve.busy}
        onClick={() => setAsked({ how: 'purge', messageIds })}
      >
        Purge{!messageIds && ' all'}
      </button>
    </>
  );
  const { result } = resolve;
  const total = `${count(data.knownTotal, 'dead letter')}${onThoseThatAnswered(data)}`;
  const note = `${total}${data.knownTotal > LISTED ? `; these are the oldest ${LISTED}` : ''}`;
  return (
    <>
      <Failure error={error ?? resolve.error} />
      <Gaps unreachable={result?.unreachable} />
      {result?.unresolved.map((reason) => (
        <Failure error={reason} />
      ))}
      {result && (result.resolved > 0 || result.unresolved.length === 0) && (
        <Success>{`${RESOLUTIONS[result.how].done} ${count(result.resolved, 'dead letter')}.`}</Success>
      )}
      <Card title={group} note={note} actions={data.knownTotal > 0 && actions()}>
        <Table
          rows={data.messages}
          columns={columns(group, actions)}
          whenEmpty={`No dead letters${onThoseThatAnswered(data)}.`}
        />
      </Card>
      {asked && (
        <Dialog title={`${RESOLUTIONS[asked.how].verb} dead letters`} onClose={() => setAsked(undefined)}>
          <p>
            {asked.messageIds
              ? `${count(asked.messageIds.length, 'dead letter')} of group ${group}`
              : `Group ${group} has ${total}. Those and any others`}{' '}
            will be {RESOLUTIONS[asked.how].consequence}.
          </p>
          <div class="actions">
            <button onClick={() => setAsked(undefined)}>Cancel</button>
            <button class={RESOLUTIONS[asked.how].tone} onClick={() => resolve.start(asked)}>
              {RESOLUTIONS[asked.how].verb}
            </button>
          </div>
        </Dialog>
      )}
    </>
  );
}

export function DeadLettersPage({ live: { groups }, params }: PageProps): VNode {
  // Chosen once, so that the page does not turn to another group under the user's hand.
  const [first] = useState(() => (groups.find(({ deadLetters }) => deadLetters) ?? groups[0])?.name);
  const { group = first, id } = params;
  return (
    <>
      <PageHeader
        title="Dead letters"
        note="Messages that ran out of attempts. A redrive returns them to that group alone."
      />
      <nav class="tabs" aria-label="Group">
        {groups.map(({ name, deadLetters }) => (
          <a href={linkTo('dead-letters', { group: name })} aria-current={name === group ? 'page' : undefined}>
            {name} {deadLetters !== 0 && <span class="pill bad">{number(deadLetters)}</span>}
          </a>
        ))}
      </nav>
      {group === undefined ? <p class="card empty">There are no groups.</p> : <Letters key={group} group={group} />}
      {group && id && (
        <MessageDrawer topic={deadLetterTopic(group)} messageId={id} onClose={() => goTo('dead-letters', { group })} />
      )}
    </>
  );
}
