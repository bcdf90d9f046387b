import { decodeMessage, encodeMessage } from '../../protocol/message-codec';
import type { Change } from './change';
import { WITHDRAWN } from './state/queue';
import type { State } from './state/state';

/** Remembers that a message was cancelled or rolled back, so that saying so again succeeds. */
export function noteWithdrawal(state: State, change: Change, topicId: string, messageId: string): Change {
  const message = { ...decodeMessage(Buffer.alloc(0)), messageId };
  change.append(state.queue(topicId, WITHDRAWN), [{ bytes: encodeMessage(message), message }]);
  return change;
}
