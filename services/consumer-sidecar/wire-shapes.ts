import type { Setback } from '../client/consumer/delivery';
import type { ErrorFields } from '../protocol/errors';
import type { DeliveryInput, ErrorInput, NackRequest } from '../protocol/generated/wire';
import type { Handout } from './handout';

export const errorToWire = ({ code, problem, remedy }: ErrorFields): ErrorInput => ({ code, problem, remedy });

export function deliveryToWire({ handle, delivery }: Handout): DeliveryInput {
  const { entry, lease, attempt } = delivery;
  const { bytes: message, offset } = entry;
  const { topic, broker, queueId, storedAtMs, failure } = entry.origin;
  return {
    receiptHandle: handle,
    topic,
    message,
    attempt,
    epoch: lease.epoch,
    broker,
    queueId,
    offset,
    storedAtMs,
    failure,
  };
}

export const setbackFromWire = ({ error, delayMs, deadLetter }: NackRequest): Setback => ({
  error,
  delayMs: delayMs ?? undefined,
  deadLetter,
});
