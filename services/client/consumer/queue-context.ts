import type { HoldMQError } from '../../protocol/errors';
import type { AcquireInput } from '../../protocol/generated/wire';
import type { Environment } from '../../runtime/environment';
import type { MessageQueue } from '../received-message';
import type { BufferBudget } from './buffer-budget';
import type { TopicMetrics } from './consumer-metrics';
import type { ConsumerSettings } from './consumer-settings';

/** What a queue's parts need to know of their consumer and its subscription to their topic. */
export interface QueueContext {
  readonly environment: Environment;
  readonly settings: ConsumerSettings;
  readonly budget: BufferBudget;
  readonly metrics: TopicMetrics;
  /** The group's, if it sets one, or else the consumer's own. */
  readonly pullBatchSize: number;
  /** While the group is paused or the topic unreadable, nothing is pulled or delivered. */
  readonly paused: boolean;
  acquireRequest(queue: MessageQueue): AcquireInput;
  /** Tells the user of something that the consumer deals with by itself. */
  warn(error: HoldMQError): void;
}
