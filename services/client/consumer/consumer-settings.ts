import type { RetryPolicyInput } from '../../protocol/generated/wire';
import { LIMITS, MIB } from '../../protocol/limits';
import { checkName } from '../../protocol/names';
import { TIMING } from '../../protocol/timing';
import { parseStartPosition, type StartPosition } from '../cluster/start-position';
import { booleanOption, integerOption, invalidOption } from '../options';
import { resolvePullSettings, type PullOptions, type PullSettings } from '../pull-settings';

export const DEFAULT_HANDLER_TIMEOUT_MS = 15 * 60_000;
/** Leaves time to commit within the 30 s that Kubernetes gives a pod to stop. */
export const DEFAULT_DRAIN_TIMEOUT_MS = 25_000;

export const DEFAULT_BUFFER_BYTES = 64 * MIB;
const MAX_BUFFERED_PER_QUEUE = 65_535;

export interface ConsumerOptions extends PullOptions {
  /** The members of a group share its messages. It is created on first use. */
  readonly group: string;
  /**
   * Where a group that is new to a topic starts, or a new broadcast instance: `'earliest'` (the default), `'latest'`,
   * or a time. Later it goes on from where it stopped.
   */
  readonly from?: StartPosition | (string & {});
  /** Handle each queue's messages one at a time, as if they shared an order key. */
  readonly orderly?: boolean;
  /** Every instance gets every message. A group is one kind or the other for life. */
  readonly broadcast?: boolean;
  /** A name that operators see. A broadcast instance that has one resumes where it stopped. */
  readonly instanceName?: string;
  /** Attempts before a message becomes a dead letter. It replaces the group's setting, which starts at 17. */
  readonly maxAttempts?: number;
  /** The wait after the first failure, the second, and so on; the last repeats. It replaces the group's setting. */
  readonly retryDelaysMs?: readonly number[];
  /** The most messages of one queue to keep in memory. Default 1,000. */
  readonly pullThresholdForQueue?: number;
  /** The most bytes of one queue to keep in memory. Default 8 MiB. */
  readonly bufferBytesPerQueue?: number;
  /** The most bytes of all queues together to keep in memory. Default 64 MiB. */
  readonly bufferBytes?: number;
  /** How long `close` waits for running handlers before it aborts them. Default 25 s. */
  readonly drainTimeoutMs?: number;
  /**
   * How long this member may be silent, as while a handler blocks the event loop, before its messages go to others.
   * From 10 s, the default, to an hour.
   */
  readonly sessionTimeoutMs?: number;
}

export interface ConsumerSettings extends PullSettings {
  readonly group: string;
  readonly from: StartPosition;
  readonly orderly: boolean;
  readonly broadcast: boolean;
  readonly instanceName: string | undefined;
  readonly retry: RetryPolicyInput;
  readonly pullThresholdForQueue: number;
  readonly bufferBytesPerQueue: number;
  readonly bufferBytes: number;
  readonly drainTimeoutMs: number;
  readonly sessionTimeoutMs: number;
}

function retryOf({ maxAttempts, retryDelaysMs }: ConsumerOptions): RetryPolicyInput {
  const delays: unknown = retryDelaysMs ?? [];
  if (!Array.isArray(delays) || retryDelaysMs?.length === 0) {
    throw invalidOption('retryDelaysMs', delays, 'Give one or more waits in milliseconds, as in [1000, 5000].');
  }
  const delayRule = { fallback: 0, min: 0, max: LIMITS.delayMs };
  return {
    maxAttempts: integerOption('maxAttempts', maxAttempts, { fallback: 0, max: LIMITS.retryAttempts }),
    delaysMs: delays.map((delay: unknown, index) => integerOption(`retryDelaysMs[${index}]`, delay ?? '', delayRule)),
  };
}

export function resolveConsumerSettings(options: ConsumerOptions, nowMs: number): ConsumerSettings {
  const { instanceName } = options;
  const read = (name: keyof ConsumerOptions, fallback: number, limits: { min?: number; max?: number } = {}): number =>
    integerOption(name, options[name], { fallback, ...limits });
  return {
    ...resolvePullSettings(options),
    group: checkName('group', options.group),
    from: parseStartPosition(options.from ?? 'earliest', nowMs),
    orderly: booleanOption('orderly', options.orderly, false),
    broadcast: booleanOption('broadcast', options.broadcast, false),
    instanceName: instanceName ? checkName('instance', instanceName) : undefined,
    retry: retryOf(options),
    pullThresholdForQueue: read('pullThresholdForQueue', 1000, { max: MAX_BUFFERED_PER_QUEUE }),
    bufferBytesPerQueue: read('bufferBytesPerQueue', 8 * MIB),
    bufferBytes: read('bufferBytes', DEFAULT_BUFFER_BYTES),
    drainTimeoutMs: read('drainTimeoutMs', DEFAULT_DRAIN_TIMEOUT_MS, { min: 0 }),
    sessionTimeoutMs: read('sessionTimeoutMs', TIMING.silenceMs, {
      min: TIMING.silenceMs,
      max: LIMITS.sessionTimeoutMs,
    }),
  };
}
