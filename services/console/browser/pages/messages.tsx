import type { VNode } from 'preact';
import type { MessageJson } from '../../../client/admin/stored-message';
import { onThoseThatAnswered } from '../../../client/admin/wording';
import type { ShownMessages } from '../../operations';
import { call } from '../api';
import { bodyLine, count, shortId, time } from '../format';
import { Choice, Field, Form } from '../parts/form';
import { MessageDrawer, StatePill } from '../parts/message-drawer';
import { Failure, Gaps } from '../parts/notices';
import { Card, PageHeader, type PageProps } from '../parts/page';
import { Table, type Column } from '../parts/table';
import { useAction, useQuery } from '../requests';
import { goTo, linkTo, type Route } from '../route';

const LIMITS = ['50', '200', '1000'];

function look({ topic, term, before, limit: given }: Route['params']): Promise<ShownMessages | undefined> {
  const limit = Number(given ?? LIMITS[0]);
  if (term) return call('search', { topic, term, limit });
  if (!topic) return Promise.resolve(undefined);
  return call('browse', { topic, limit, before: before && new Date(before).toISOString() });
}

function columns(search: Route['params']): Column<MessageJson>[] {
  const link = ({ topic, messageId }: MessageJson): string =>
    linkTo('messages', { ...search, in: topic, id: messageId });
  const fates = ({ groups }: MessageJson): VNode[] =>
    groups.map(({ group, state }) => <StatePill state={state} prefix={`${group}: `} />);
  return [
    {
      title: 'Id',
      cell: (message) => (
        <a class="mono" href={link(message)} title={message.messageId}>
          {shortId(message.messageId)}
        </a>
      ),
    },
    { title: 'Stored', cell: ({ storedAtMs }) => time(storedAtMs) },
    ...(search.topic ? [] : [{ title: 'Topic', cell: ({ topic }: MessageJson) => topic }]),
    { title: 'Tag', cell: ({ tag }) => tag && <span class="pill label">{tag}</span> },
    { title: 'Keys', cell: ({ keys }) => <span class="label">{keys.join(', ')}</span> },
    ...(search.term ? [{ title: 'Groups', cell: fates }] : []),
    { title: 'Body', kind: 'text mono', cell: bodyLine },
  ];
}

export function MessagesPage({ live, params }: PageProps): VNode {
  const { id, in: openTopic, ...search } = params;
  const key = linkTo('messages', search);
  const { data, error } = useQuery(key, async () => look(search));
  // As an action it also refreshes a search that has not changed.
  const submit = useAction((values: Route['params']) =>
    Promise.resolve(goTo('messages', { ...values, term: values.term?.trim() })),
  );
  const title = search.term ? 'Found' : 'Newest';
  return (
    <>
      <PageHeader title="Messages" note="Looking at messages moves no group's position." />
      <Form key={key} class="toolbar" onSubmit={submit.start}>
        <Field label="Topic">
          <Choice
            name="topic"
            all="All topics"
            among={live.topics.map(({ name }) => name)}
            chosen={search.topic}
            onChange={({ currentTarget }) => currentTarget.form?.requestSubmit()}
          />
        </Field>
        <Field label="Key or message id">
          <input name="term" type="search" defaultValue={search.term} placeholder="Empty for the newest" />
        </Field>
        {!search.term && (
          <Field label="Stored before">
            <input name="before" type="datetime-local" step="1" defaultValue={search.before} />
          </Field>
        )}
        <Field label="At most">
          <Choice name="limit" among={LIMITS} chosen={search.limit} />
        </Field>
        <button class="primary">Search</button>
      </Form>
      <Failure error={error} />
      <Gaps unreachable={live.unreachable.length === 0 ? data?.unreachable : []} />
      {!search.term && !search.topic && <p class="card empty">Choose a topic to browse, or search all by key or id.</p>}
      {data && (
        <Card
          title={title}
          note={
            count(data.messages.length, 'message') + (data.truncated ? '; more match, but the search stopped here' : '')
          }
        >
          <Table
            rows={data.messages}
            columns={columns(search)}
            whenEmpty={`No message was found${onThoseThatAnswered(data)}.`}
          />
        </Card>
      )}
      {id && openTopic && <MessageDrawer topic={openTopic} messageId={id} onClose={() => goTo('messages', search)} />}
    </>
  );
}
