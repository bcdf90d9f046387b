import type { VNode } from 'preact';
import type { TopicInfo } from '../../../client/admin/descriptions';
import { formatExactDuration } from '../../../runtime/units';
import { call } from '../api';
import { count, number, rate } from '../format';
import { rateOf, type Live } from '../history';
import { LagChart, ThroughputChart } from '../parts/charts';
import { GroupTable } from '../parts/group-table';
import { Failure } from '../parts/notices';
import { Card, PageHeader, type PageProps } from '../parts/page';
import { Table } from '../parts/table';
import { LIVE_PERIOD_MS, useQuery } from '../requests';
import { linkTo } from '../route';

function access({ readable, writable }: TopicInfo): VNode {
  if (readable && writable) return <span class="status good">Open</span>;
  return <span class="status warn">{readable ? 'Read only' : writable ? 'Write only' : 'Closed'}</span>;
}

function TopicPage({ live, topic }: { readonly live: Live; readonly topic: string }): VNode {
  const { data, error } = useQuery(topic, () => call('topic', { topic }), LIVE_PERIOD_MS);
  const kept =
    data &&
    `kept for ${formatExactDuration(data.topic.retentionMs)}${data.topic.dropUnread ? ', read or not' : ' and until read'}`;
  const actions = (
    <>
      <a class="button" href={linkTo('messages', { topic })}>
        Browse messages
      </a>
      <a class="button" href={linkTo('send', { topic })}>
        Send a message
      </a>
    </>
  );
  return (
    <>
      <PageHeader
        title={topic}
        note={data && `${count(data.topic.queues, 'queue')} on each broker; messages are ${kept}`}
        actions={actions}
      />
      <Failure error={error} />
      {data && (
        <>
          <div class="columns">
            <ThroughputChart live={live} topic={topic} />
            <LagChart live={live} groups={data.groups} />
          </div>
          <Card title="Groups">
            <GroupTable groups={live.groups.filter(({ name }) => data.groups.includes(name))} />
          </Card>
          <Card title="Queues">
            <Table
              rows={data.queues}
              whenEmpty="No broker answered."
              columns={[
                { title: 'Broker', cell: ({ broker }) => broker },
                { title: 'Queue', cell: ({ queueId }) => queueId },
                { title: 'Takes order keys', cell: ({ takesOrderKeys }) => (takesOrderKeys ? 'yes' : 'no') },
                { title: 'First offset', kind: 'amount', cell: ({ minOffset }) => number(minOffset) },
                { title: 'Next offset', kind: 'amount', cell: ({ maxOffset }) => number(maxOffset) },
                { title: 'Stored', kind: 'amount', cell: ({ minOffset, maxOffset }) => number(maxOffset - minOffset) },
              ]}
            />
          </Card>
        </>
      )}
    </>
  );
}

export function TopicsPage({ live, params }: PageProps): VNode {
  if (params.topic) return <TopicPage live={live} topic={params.topic} />;
  const now = live.history.at(-1);
  return (
    <>
      <PageHeader title="Topics" note={count(live.topics.length, 'topic')} />
      <div class="card">
        <Table
          rows={live.topics}
          whenEmpty="No topics yet. Make one with: holdmq topic create NAME"
          columns={[
            { title: 'Topic', cell: ({ name }) => <a href={linkTo('topics', { topic: name })}>{name}</a> },
            { title: 'Access', cell: access },
            { title: 'Queues per broker', kind: 'amount', cell: ({ queues }) => number(queues) },
            { title: 'Retention', kind: 'amount', cell: ({ retentionMs }) => formatExactDuration(retentionMs) },
            { title: 'Stored', kind: 'amount', cell: ({ stored }) => number(stored) },
            { title: 'Sent / s', kind: 'amount', cell: ({ name }) => rate(rateOf(now, 'in', name)) },
            { title: 'Pulled / s', kind: 'amount', cell: ({ name }) => rate(rateOf(now, 'out', name)) },
          ]}
        />
      </div>
    </>
  );
}
