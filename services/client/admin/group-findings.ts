import { quote } from '../../protocol/errors';
import { describeFilter, sameFilter } from '../../protocol/filter/filter';
import { formatDuration, formatExactDuration, formatSize } from '../../runtime/units';
import { sum } from './admin-link';
import type { MemberInfo, SubscriptionInfo, TopicInfo } from './descriptions';
import type { Finding } from './findings';
import type { GroupProgress, QueueProgress } from './group-progress';
import { formatPlace } from './stored-message';
import { count, upTo } from './wording';

/** One failure is ordinary. */
const STUCK_ATTEMPTS = 2;
/** In five minutes. */
const FREQUENT_REBALANCES = 10;
/** When a dependency is down, every key is stuck for the same reason. */
const STUCK_MESSAGES_SHOWN = 3;

/** A number of messages that may lack a broker's share, or include some that the filter excludes. */
function lagPhrase(queues: readonly QueueProgress[], isPartial: boolean): string {
  const messages = count(
    sum(queues, ({ lag }) => lag),
    'message',
  );
  const isUpperBound = queues.some(({ lagIsUpperBound }) => lagIsUpperBound);
  if (!isPartial) return upTo(isUpperBound) + messages;
  return isUpperBound ? 'an unknown number of messages' : `at least ${messages}`;
}

const who = ([first, ...others]: MemberInfo[]): string =>
  `member ${quote(first?.label || (first?.id ?? ''))}${others.length > 0 ? ` and ${others.length} more` : ''}`;

/** What is known of one group on one topic. */
interface Reading extends SubscriptionInfo {
  readonly group: string;
  readonly queues: QueueProgress[];
  /** The members that want this topic. */
  readonly members: MemberInfo[];
  readonly membersUnknown: boolean;
  /** `queues` lacks those of a broker that gave no answer. */
  readonly isPartial: boolean;
}

function* memberFindings(reading: Reading, evenIfIdle: boolean): Generator<Finding> {
  const { group, topic, queues, members, membersUnknown, isPartial } = reading;
  const lag = sum(queues, (queue) => queue.lag);
  if (members.length > 0 || (lag === 0 && !evenIfIdle)) return;
  if (membersUnknown) {
    const problem = `namesrv has just started or has lost Redis, so it cannot tell whether a member of group "${group}" reads topic "${topic}".`;
    yield { cause: 'not-checked', problem, remedy: 'Try again in a few seconds.' };
    return;
  }
  const waiting = isPartial && lag === 0 ? 'an unknown number of messages' : lagPhrase(queues, isPartial);
  yield {
    cause: 'no-members',
    problem: `No member of group "${group}" reads topic "${topic}", where ${waiting} can be read.`,
    remedy: `Start a consumer. If one runs, compare its group, topic and namesrv address with these, and read its log.`,
  };
}

function* filterFindings({ group, topic, filter, queues, members, isPartial }: Reading): Generator<Finding> {
  const wantedBy = (member: MemberInfo): SubscriptionInfo['filter'] | undefined =>
    member.subscriptions.find((subscription) => subscription.topic === topic)?.filter;
  const waiting = members.filter((member) => !sameFilter(wantedBy(member), filter));
  if (waiting[0]) {
    yield {
      cause: 'filter-conflict',
      problem:
        `Group "${group}" reads "${topic}" with ${describeFilter(filter)}, so it gives nothing to ${who(waiting)}, ` +
        `asking for ${describeFilter(wantedBy(waiting[0]))}.`,
      remedy:
        'Finish the deploy: the new filter applies when the last old member leaves. To keep both, use two groups.',
    };
  }
  const excluded = sum(queues, ({ filteredOut }) => filteredOut);
  if (!isPartial && excluded > 0 && queues.every(({ matched }) => matched === 0)) {
    yield {
      cause: 'filter-matches-nothing',
      problem: `The filter of group "${group}", ${describeFilter(filter)}, has excluded ${count(excluded, 'message')} of "${topic}" and matched none.`,
      remedy: `Compare it, case included, with: holdmq message list ${topic}. Once it is mended, get them back with: holdmq group reset ${group} --to earliest`,
    };
  }
}

function* retentionFindings({ group, topic, queues }: Reading, spec: TopicInfo | undefined): Generator<Finding> {
  const ageMs = queues.reduce((oldest, { oldestAgeMs }) => Math.max(oldest, oldestAgeMs ?? 0), 0);
  if (!spec || spec.dropUnread || ageMs <= spec.retentionMs) return;
  yield {
    cause: 'expired-data-held',
    problem:
      `Group "${group}" has not acknowledged messages of "${topic}" from ${formatDuration(ageMs)} ago, ` +
      `so they stay on disk past the retention of ${formatExactDuration(spec.retentionMs)}.`,
    remedy: `Let it catch up, or skip them: holdmq group reset ${group} --to latest. If it is no longer used: holdmq group delete ${group}`,
  };
}

function* retriedInPlace({ group: { name }, queues }: GroupProgress): Generator<Finding> {
  const stuck = queues
    .flatMap((queue) => queue.stuck.map((message) => ({ ...message, place: formatPlace({ ...queue, ...message }) })))
    .filter(({ attempts }) => attempts >= STUCK_ATTEMPTS)
    .sort((a, b) => b.attempts - a.attempts);
  const among = stuck.length > STUCK_MESSAGES_SHOWN ? ` It is one of at least ${stuck.length}.` : '';
  for (const { place, attempts, lastError } of stuck.slice(0, STUCK_MESSAGES_SHOWN)) {
    yield {
      cause: 'stuck-message',
      problem: `Message ${place} has failed ${attempts} times in group "${name}", last with ${quote(lastError)}, and holds back those behind it.${among}`,
      remedy: `Mend the handler, or set the message aside: holdmq dlq add ${name} ${place}`,
    };
  }
}

function* loadFindings({ group: { name }, members, queues, unreachable }: GroupProgress): Generator<Finding> {
  const full = members.filter(({ pausedQueues }) => pausedQueues > 0);
  if (full.length > 0) {
    const buffered = count(
      sum(full, ({ bufferedMessages }) => bufferedMessages),
      'message',
    );
    const size = formatSize(sum(full, ({ bufferedBytes }) => bufferedBytes));
    yield {
      cause: 'back-pressure',
      problem: `The handlers of group "${name}" do not keep up: with ${buffered} (${size}) buffered, ${who(full)} stopped pulling. The lag is ${lagPhrase(queues, unreachable.length > 0)}.`,
      remedy: 'Raise concurrency, add members or speed the handler up. Larger buffers and pulls will not help.',
    };
  }
  const rebalances = Math.max(0, ...members.map(({ recentRebalances }) => recentRebalances));
  if (rebalances >= FREQUENT_REBALANCES) {
    yield {
      cause: 'frequent-rebalances',
      problem: `The queues of group "${name}" moved between members ${rebalances} times in five minutes.`,
      remedy:
        'Unless this is a deploy, look for a member that crashes or blocks its event loop, or an autoscaler that flaps.',
    };
  }
}

function* stateFindings(
  { group: { name, paused, subscriptions }, deadLetters, knownDeadLetters }: GroupProgress,
  evenIfIdle: boolean,
): Generator<Finding> {
  if (paused)
    yield { cause: 'group-paused', problem: `Group "${name}" is paused.`, remedy: `Run: holdmq group resume ${name}` };
  if (subscriptions.length === 0 && evenIfIdle) {
    const remedy = `Start a consumer, or run: holdmq group subscribe ${name} TOPIC`;
    yield { cause: 'no-members', problem: `Group "${name}" is subscribed to no topic.`, remedy };
  }
  if (knownDeadLetters > 0) {
    const amount = `${deadLetters === null ? 'at least ' : ''}${count(knownDeadLetters, 'dead letter')}`;
    const remedy = `Read their errors with: holdmq dlq list ${name}. Then redrive or purge them.`;
    yield { cause: 'dead-letters', problem: `Group "${name}" has ${amount}.`, remedy };
  }
}

/** A group with no members and no lag may just be scaled to zero, so that is reported only `evenIfIdle`. */
export function groupFindings(progress: GroupProgress, topics: readonly TopicInfo[], evenIfIdle: boolean): Finding[] {
  const group = progress.group.name;
  const { membersUnknown } = progress;
  const isPartial = progress.unreachable.length > 0;
  const byTopic = progress.group.subscriptions.flatMap(({ topic, filter }) => {
    const queues = progress.queues.filter((queue) => queue.topic === topic);
    const members = progress.members.filter(({ subscriptions }) => subscriptions.some((own) => own.topic === topic));
    const reading = { group, topic, filter, queues, members, membersUnknown, isPartial };
    const spec = topics.find(({ name }) => name === topic);
    return [...memberFindings(reading, evenIfIdle), ...filterFindings(reading), ...retentionFindings(reading, spec)];
  });
  const findings = [
    ...stateFindings(progress, evenIfIdle),
    ...byTopic,
    ...retriedInPlace(progress),
    ...loadFindings(progress),
  ];
  return findings.map((finding) => ({ ...finding, group }));
}

/**
 * Queues whose oldest message is old and with a member, although no backlog explains the wait: either all the rest has
 * been pulled, or later messages have been acknowledged.
 */
export const hangingQueues = ({ queues }: GroupProgress, stuckAfterMs: number): QueueProgress[] =>
  queues.filter(
    ({ inFlight, lag, brokerOffset, consumerOffset, oldestAgeMs, stuck }) =>
      inFlight > 0 &&
      stuck.length === 0 &&
      (oldestAgeMs ?? 0) >= stuckAfterMs &&
      (lag <= inFlight || brokerOffset - consumerOffset > lag + inFlight),
  );

const headOf = (queue: QueueProgress): string => formatPlace({ ...queue, offset: queue.consumerOffset });

/** The messages that hang in two looks at one group. */
export function hangingFindings(before: GroupProgress, after: GroupProgress, stuckAfterMs: number): Finding[] {
  const group = after.group.name;
  const earlier = new Set(hangingQueues(before, stuckAfterMs).map(headOf));
  const still = hangingQueues(after, stuckAfterMs).filter((queue) => earlier.has(headOf(queue)));
  return still.slice(0, STUCK_MESSAGES_SHOWN).map((queue) => ({
    cause: 'stuck-message',
    group,
    problem:
      `Message ${headOf(queue)} was stored ${formatDuration(queue.oldestAgeMs ?? 0)} ago, and ` +
      `${who(after.members.filter(({ id }) => id === queue.owner))} of group "${group}" has it but has not finished it.`,
    remedy: `See what the handler waits for, or set the message aside: holdmq dlq add ${group} ${headOf(queue)}`,
  }));
}
