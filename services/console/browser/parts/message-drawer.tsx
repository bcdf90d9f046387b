import type { VNode } from 'preact';
import type { Delivery, DeliveryState, MessageJson } from '../../../client/admin/stored-message';
import { formatSize } from '../../../runtime/units';
import { call } from '../api';
import { count, time } from '../format';
import { LIVE_PERIOD_MS, useAction, useQuery } from '../requests';
import { linkTo } from '../route';
import { Dialog } from './dialog';
import { Failure, Gaps } from './notices';
import { Facts } from './page';

const TONES: Record<DeliveryState, string> = {
  waiting: '',
  'in-flight': 'accent',
  retrying: 'warn',
  acknowledged: 'good',
  dead: 'bad',
  'filtered-out': '',
  'before-start': '',
  skipped: 'warn',
  purged: 'bad',
  unknown: 'warn',
};

export const StatePill = ({
  state,
  prefix = '',
}: {
  readonly state: DeliveryState;
  readonly prefix?: string;
}): VNode => <span class={`pill ${TONES[state]}`}>{prefix + state.replace('-', ' ')}</span>;

function Fate({ delivery, messageId }: { readonly delivery: Delivery; readonly messageId: string }): VNode {
  const { group, state, attempts, lastError } = delivery;
  const redrive = useAction(() => call('redrive', { group, messageIds: [messageId] }));
  return (
    <li aria-label={group}>
      <div>
        <a href={linkTo('groups', { group })}>{group}</a>
        <StatePill state={state} />
        {attempts > 0 && <span class="muted">{count(attempts, 'failed attempt')}</span>}
        {state === 'dead' && (
          <button class="primary" disabled={redrive.busy} onClick={() => redrive.start()}>
            Redrive
          </button>
        )}
      </div>
      {lastError && <pre class="error">{lastError}</pre>}
      <Failure error={redrive.error ?? redrive.result?.unresolved[0] ?? redrive.result?.unreachable[0]} />
    </li>
  );
}

function Details({ message }: { readonly message: MessageJson }): VNode {
  const { messageId, failure, groups, offset, body, bodyBase64 = '', bodyBytes } = message;
  const shownBytes = body === undefined ? atob(bodyBase64).length : new Blob([body]).size;
  const properties = Object.entries(message.properties);
  return (
    <>
      <Facts
        pairs={[
          ['Id', <span class="mono">{messageId}</span>],
          ['Topic', failure?.topic ?? message.topic],
          [
            'Place',
            offset === null ? 'not in a queue yet' : `${message.broker}, queue ${message.queueId}, offset ${offset}`,
          ],
          ['Stored', time(message.storedAtMs)],
          ['Due', message.deliverAtMs > 0 && time(message.deliverAtMs)],
          ['Tag', message.tag],
          ['Keys', message.keys.join(', ')],
          ['Order key', message.orderKey],
          ['Trace', message.traceparent],
        ]}
      />
      {failure && <h3>Last error, after {count(failure.attempts, 'attempt')}</h3>}
      {failure && <pre class="error">{failure.lastError}</pre>}
      {groups.length > 0 && <h3>Groups</h3>}
      <ul class="fates">
        {groups.map((delivery) => (
          <Fate key={delivery.group} delivery={delivery} messageId={messageId} />
        ))}
      </ul>
      {properties.length > 0 && <h3>Properties</h3>}
      <Facts pairs={properties.map(([name, value]) => [name, <span>{value}</span>])} />
      <h3>
        Body, {formatSize(bodyBytes)}
        {body === undefined && ', in base64'}
        {shownBytes < bodyBytes && ` (the first ${formatSize(shownBytes)})`}
      </h3>
      <pre>{body ?? bodyBase64}</pre>
    </>
  );
}

interface DrawerProps {
  readonly topic: string;
  readonly messageId: string;
  readonly onClose: () => void;
}

export function MessageDrawer({ topic, messageId, onClose }: DrawerProps): VNode {
  const { data, error } = useQuery(
    `${topic} ${messageId}`,
    () => call('message', { topic, messageId }),
    LIVE_PERIOD_MS,
  );
  return (
    <Dialog title="Message" drawer onClose={onClose}>
      <Failure error={error} />
      <Gaps unreachable={data?.unreachable} />
      {data?.truncated && <p class="notice warn">More messages have this id than are shown.</p>}
      {data?.messages.length === 0 && data.unreachable.length === 0 && <p class="empty">It is no longer there.</p>}
      {data?.messages.map((message) => (
        <Details message={message} />
      ))}
    </Dialog>
  );
}
