import { HoldMQError, quote } from './errors';
import { LIMITS } from './limits';

const NAME = new RegExp(`^[A-Za-z0-9_.-]{1,${LIMITS.nameCharacters}}$`);
const DEAD_LETTER_PREFIX = '%DLQ%';

/** The queue id of a group's retry queue for a topic. Each broker has one, and it goes with that broker's queue 0. */
export const RETRY_QUEUE_ID = -1;

export const isName = (name: unknown): boolean =>
  typeof name === 'string' && NAME.test(name) && name !== '.' && name !== '..';

export function checkName(kind: 'topic' | 'group' | 'broker' | 'instance' | 'user', name: unknown): string {
  if (isName(name)) return name as string;
  throw new HoldMQError(
    'INVALID_NAME',
    typeof name === 'string' ? `${quote(name)} is not a valid ${kind} name.` : `The ${kind} name is missing.`,
    `Use 1 to ${LIMITS.nameCharacters} characters of A-Z, a-z, 0-9, "_", "." and "-".`,
  );
}

/** Like `checkName`, for readers, who may also name a group's dead letters. */
export function checkReadableTopic(topic: unknown): string {
  const group = typeof topic === 'string' ? groupOfDeadLetterTopic(topic) : undefined;
  return group === undefined ? checkName('topic', topic) : deadLetterTopic(checkName('group', group));
}

export const deadLetterTopic = (group: string): string => DEAD_LETTER_PREFIX + group;

export const groupOfDeadLetterTopic = (topic: string): string | undefined =>
  topic.startsWith(DEAD_LETTER_PREFIX) ? topic.slice(DEAD_LETTER_PREFIX.length) : undefined;
