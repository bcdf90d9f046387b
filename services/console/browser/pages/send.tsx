import type { VNode } from 'preact';
import { HoldMQError, quote } from '../../../protocol/errors';
import { call } from '../api';
import { Choice, Field, Form } from '../parts/form';
import { Failure, Success } from '../parts/notices';
import { PageHeader, type PageProps } from '../parts/page';
import { useAction } from '../requests';
import { linkTo } from '../route';

const parts = (text: string, separator: string): string[] =>
  text
    .split(separator)
    .map((part) => part.trim())
    .filter(Boolean);

function property(line: string): [string, string] {
  const at = line.indexOf('=');
  if (at > 0) return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
  throw new HoldMQError('INVALID_ARGUMENT', `${quote(line)} is not a property.`, 'Write name=value, one on each line.');
}

export function SendPage({ live, params }: PageProps): VNode {
  const sending = useAction(async (values: Partial<Record<string, string>>) => {
    const { topic = '', body = '', keys = '', properties = '' } = values;
    const labels = { tag: values.tag?.trim(), orderKey: values.orderKey?.trim(), keys: parts(keys, ',') };
    return call('send', { topic, body, ...labels, properties: parts(properties, '\n').map(property) });
  });
  const sent = sending.result;
  if (live.topics.length === 0) return <p class="card empty">No topics yet. Make one with: holdmq topic create NAME</p>;
  return (
    <>
      <PageHeader title="Send a message" note="It is a real message: every group that reads the topic gets it." />
      <Form class="card send" onSubmit={sending.start}>
        <div class="toolbar">
          <Field label="Topic">
            <Choice name="topic" among={live.topics.map(({ name }) => name)} chosen={params.topic} />
          </Field>
          <Field label="Tag">
            <input name="tag" placeholder="paid" />
          </Field>
          <Field label="Keys">
            <input name="keys" placeholder="order-17, invoice-9" />
          </Field>
          <Field label="Order key">
            <input name="orderKey" placeholder="customer-4" />
          </Field>
        </div>
        <Field label="Body">
          <textarea name="body" class="mono" rows={9} spellcheck={false} />
        </Field>
        <Field label="Properties, one on each line">
          <textarea name="properties" class="mono" rows={3} spellcheck={false} placeholder="region=eu" />
        </Field>
        <Failure error={sending.error} />
        {sent && (
          <Success>
            Stored on {sent.broker}, queue {sent.queueId}, as{' '}
            <a class="mono" href={linkTo('messages', { topic: sent.topic, in: sent.topic, id: sent.messageId })}>
              {sent.messageId}
            </a>
          </Success>
        )}
        <div class="actions">
          <button class="primary" disabled={sending.busy}>
            Send
          </button>
        </div>
      </Form>
    </>
  );
}
