import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { GroupInfo } from '../../../client/admin/descriptions';
import type { ResetPlan } from '../../../client/admin/reset-plan';
import { resetOutcome } from '../../../client/admin/wording';
import { call } from '../api';
import { number } from '../format';
import { useAction } from '../requests';
import { Dialog } from './dialog';
import { Choice, Field, Form } from './form';
import { Failure } from './notices';
import { Table } from './table';

const POSITIONS = ['earliest', 'latest', 'a time'];

function Preview({ plan, onDone }: { readonly plan: ResetPlan; readonly onDone: () => void }): VNode {
  const reset = useAction(() => call('reset', plan).then(onDone));
  return (
    <>
      <div class="card preview">
        <Table
          rows={plan.queues.filter(({ fromOffset, toOffset, replayed }) => fromOffset !== toOffset || replayed > 0)}
          whenEmpty="Every queue is already there."
          columns={[
            { title: 'Topic', cell: ({ topic }) => topic },
            { title: 'Queue', cell: ({ broker, queueId, instance }) => `${broker} / ${queueId} ${instance}` },
            { title: 'Old offset', kind: 'amount', cell: ({ fromOffset }) => number(fromOffset) },
            { title: 'New offset', kind: 'amount', cell: ({ toOffset }) => number(toOffset) },
          ]}
        />
      </div>
      <p class="notice warn">The group will {resetOutcome(plan)}.</p>
      <Failure error={reset.error} />
      <div class="actions">
        <button class="danger" disabled={reset.busy} onClick={() => reset.start()}>
          Reset {plan.group}
        </button>
      </div>
    </>
  );
}

export function ResetDialog({ group, onClose }: { readonly group: GroupInfo; readonly onClose: () => void }): VNode {
  const [position, setPosition] = useState(POSITIONS[0]);
  // A preview holds only for the choices that it was made with.
  const [edited, setEdited] = useState(false);
  const preview = useAction(({ topic, to = '', at }: Partial<Record<string, string>>) => {
    setEdited(false);
    return call('planReset', {
      group: group.name,
      topic: topic || undefined,
      to: at ? new Date(at).toISOString() : to,
    });
  });
  return (
    <Dialog title="Reset offsets" onClose={onClose}>
      <div onInput={() => setEdited(true)}>
        <Form class="toolbar" onSubmit={preview.start}>
          <Field label="Topic">
            <Choice name="topic" all="All its topics" among={group.subscriptions.map(({ topic }) => topic)} />
          </Field>
          <Field label="Go to">
            <Choice name="to" among={POSITIONS} onChange={({ currentTarget }) => setPosition(currentTarget.value)} />
          </Field>
          {position === POSITIONS[2] && (
            <Field label="Local time">
              <input name="at" type="datetime-local" step="1" required />
            </Field>
          )}
          <button disabled={preview.busy}>Preview</button>
        </Form>
      </div>
      <Failure error={preview.error} />
      {preview.result && !edited && <Preview plan={preview.result} onDone={onClose} />}
    </Dialog>
  );
}
