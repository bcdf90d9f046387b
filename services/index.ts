export { Cluster, type ClientOptions, type ConnectionOptions } from './client/cluster/cluster';
export type { StartPosition } from './client/cluster/start-position';
export type { ConsumeContext, ConsumeOutcome, Hooks, SendContext, SendOutcome } from './client/hooks/hooks';
export type { OutgoingMessage, SendResult } from './client/producer/outgoing-message';
export type { MessageQueue, ReceivedMessage } from './client/received-message';
export { HoldMQError, type ErrorCode } from './protocol/errors';
export type { Logger } from './runtime/logger';
