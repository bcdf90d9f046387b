import type { ErrorFields } from '../../protocol/errors';
import type { BrokerRoute, DescribeBrokerResponse } from '../../protocol/generated/wire';
import { BROKER_ADMIN_SERVICE } from '../../protocol/services';
import { sum, type AdminLink, type Gathered } from './admin-link';
import { brokerInfo, groupInfo, topicInfo, type BrokerInfo, type GroupInfo, type TopicInfo } from './descriptions';

/** What a broker says of itself. */
export type BrokerReport = Omit<DescribeBrokerResponse, 'name' | 'topics' | 'problems' | 'drained'>;

export interface BrokerStatus extends BrokerInfo {
  /** Null if it is retired or gave no answer. */
  readonly report: BrokerReport | null;
}

export interface TopicStatus extends TopicInfo {
  /** Messages on disk, acknowledged ones included. Null while a broker is unreachable. */
  readonly stored: number | null;
  /** Messages taken in and pulled, since each broker that answered started. */
  readonly messagesIn: number;
  readonly messagesOut: number;
}

export interface ClusterProblem extends ErrorFields {
  /** The broker that reports it, or null for namesrv. */
  readonly broker: string | null;
}

export interface ClusterStatus extends Gathered {
  readonly brokers: BrokerStatus[];
  readonly topics: TopicStatus[];
  readonly groups: GroupInfo[];
  readonly problems: ClusterProblem[];
}

function brokerStatus(route: BrokerRoute, description: DescribeBrokerResponse | undefined): BrokerStatus {
  if (!description) return { ...brokerInfo(route), report: null };
  const { name: _name, topics: _topics, problems: _problems, drained: _drained, ...report } = description;
  return { ...brokerInfo(route), report };
}

export async function readClusterStatus(link: AdminLink): Promise<ClusterStatus> {
  const { brokers, topics, groups, problems } = await link.catalogue();
  const { answers, unreachable } = await link.askBrokers(
    (broker) => link.broker(broker, BROKER_ADMIN_SERVICE.DescribeBroker, {}),
    brokers,
  );
  const totals = answers.map(({ answer }) => new Map(answer.topics.map((total) => [total.topic, total])));
  const total = (topic: string, field: 'stored' | 'messagesIn' | 'messagesOut'): number =>
    sum(totals, (byTopic) => byTopic.get(topic)?.[field] ?? 0);
  return {
    brokers: brokers.map((route) => brokerStatus(route, answers.find(({ broker }) => broker === route.name)?.answer)),
    topics: topics.map((topic) => ({
      ...topicInfo(topic),
      stored: unreachable.length === 0 ? total(topic.name, 'stored') : null,
      messagesIn: total(topic.name, 'messagesIn'),
      messagesOut: total(topic.name, 'messagesOut'),
    })),
    groups: groups.map(groupInfo),
    problems: [
      ...problems.map((problem) => ({ broker: null, ...problem })),
      ...answers.flatMap(({ broker, answer }) => answer.problems.map((problem) => ({ broker, ...problem }))),
    ],
    unreachable,
  };
}
