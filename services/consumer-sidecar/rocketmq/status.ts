import { asHoldMQError, HoldMQError, type ErrorCode } from '../../protocol/errors';
import type { Code, Status } from '../../protocol/generated/rocketmq-wire';
import type { Logger } from '../../runtime/logger';

export const OK: Status = { code: 'OK', message: '' };

/** The SDKs choose their exception, and whether to try again, by these. */
const CODES: Partial<Record<ErrorCode, Code>> = {
  INVALID_FILTER: 'ILLEGAL_FILTER_EXPRESSION',
  MESSAGE_TOO_LARGE: 'PAYLOAD_TOO_LARGE',
  UNAUTHENTICATED: 'UNAUTHORIZED',
  PERMISSION_DENIED: 'FORBIDDEN',
  TOPIC_DISABLED: 'FORBIDDEN',
  TOPIC_NOT_FOUND: 'TOPIC_NOT_FOUND',
  GROUP_NOT_FOUND: 'CONSUMER_GROUP_NOT_FOUND',
  // To an SDK, MESSAGE_NOT_FOUND is no failure but an empty poll.
  MESSAGE_NOT_FOUND: 'NOT_FOUND',
  BUSY: 'TOO_MANY_REQUESTS',
  TIMEOUT: 'PROXY_TIMEOUT',
  NOT_IMPLEMENTED: 'NOT_IMPLEMENTED',
};

/** In this protocol a refusal travels in the reply, under gRPC's OK. */
export function statusOf(thrown: unknown, logger: Logger): Status {
  if (!(thrown instanceof HoldMQError)) logger.error({ err: thrown }, 'A request failed');
  const { code, message, retryable } = asHoldMQError(thrown);
  return { code: CODES[code] ?? (retryable ? 'INTERNAL_SERVER_ERROR' : 'BAD_REQUEST'), message: `${code}: ${message}` };
}

/** The status of a reply that has one for each entry. Some SDKs read only this one. */
export function overallStatus(entries: readonly { readonly status: Status }[]): Status {
  const first = entries[0]?.status ?? OK;
  if (entries.every(({ status }) => status.code === first.code)) return first;
  return { code: 'MULTIPLE_RESULTS', message: 'See the status of each entry.' };
}

export const notImplemented = (what: string, remedy: string): HoldMQError =>
  new HoldMQError('NOT_IMPLEMENTED', `HoldMQ does not have ${what}.`, remedy);

export const noLiteTopics = (): HoldMQError =>
  notImplemented('lite topics', 'Use a message group for order, and a tag or a property to select messages.');
