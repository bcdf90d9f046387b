import { HoldMQError, quote } from '../../protocol/errors';
import { RETRY_QUEUE_ID } from '../../protocol/names';
import type { Logger } from '../../runtime/logger';
import type { SegmentIndex } from './index/segment-index';
import type { DamagedEntry } from './log/scanner';
import type { DamageListener } from './log/segments';
import type { Damage } from './state/operations';
import { PREPARED, subscriptionOfRetryTopic, TIMERS, WITHDRAWN } from './state/queue';
import type { SpecCatalog } from './state/spec-catalog';
import type { State } from './state/state';

const MAX_LISTED = 10;

const SPECIAL_QUEUES = new Map([
  [RETRY_QUEUE_ID, 'the queue'],
  [TIMERS, 'the timers'],
  [PREPARED, 'the prepared messages'],
  [WITHDRAWN, 'the withdrawn ids'],
]);

function describeTopic(specs: SpecCatalog, topicId: string): string {
  const retry = subscriptionOfRetryTopic(topicId);
  if (!retry) return `topic ${quote(specs.topicById(topicId)?.name ?? topicId)}`;
  const group = quote(specs.groupById(retry.groupId)?.name ?? retry.groupId);
  return `the retries of group ${group} in ${describeTopic(specs, retry.topicId)}`;
}

function describeOffsets(
  specs: SpecCatalog,
  { topicId, queueId }: { topicId: string; queueId: number },
  first: number,
  last = first,
): string {
  const offsets = first === last ? `offset ${first}` : `offsets ${first} to ${last}`;
  return `${offsets} in ${SPECIAL_QUEUES.get(queueId) ?? `queue ${queueId}`} of ${describeTopic(specs, topicId)}`;
}

function listSome(items: readonly string[]): string {
  const more = items.length > MAX_LISTED ? [`and ${items.length - MAX_LISTED} more`] : [];
  return [...items.slice(0, MAX_LISTED), ...more].join('; ');
}

export const describeDamage = ({ position, length, held }: Damage): string =>
  held ?? `${length} bytes at log position ${position}, whose content is unknown`;

/** Tells the operator of each piece of damage, once. */
export class DamageReports implements DamageListener {
  /** How many reports this process has made. */
  found = 0;
  /** Puts a report in the log. Unset during recovery, whose reports go into the first checkpoint. */
  persist: ((damage: Damage) => void) | undefined;

  constructor(
    private readonly state: State,
    private readonly logger: Logger,
  ) {}

  entry({ queue, offset, position, length }: DamagedEntry): void {
    this.#report({ position, length, held: describeOffsets(this.state.specs, queue, offset) });
  }

  unreadable(from: number, to: number): void {
    this.#report({ position: from, length: to - from });
  }

  checkpoint(from: number, to: number): void {
    this.#report({ position: from, length: to - from, held: 'a checkpoint, whose copy was used' });
  }

  missingSegment(base: number, size: number, index: SegmentIndex | undefined): void {
    const spans = index?.spans().flatMap(({ queue: number, first, last }) => {
      const queue = this.state.queuesByNumber.get(number);
      return queue ? [describeOffsets(this.state.specs, queue, first, last)] : [];
    });
    const held = spans && `a missing segment, with ${spans.length > 0 ? listSome(spans) : 'no messages'}`;
    this.#report({ position: base, length: size, held });
  }

  problems(): HoldMQError[] {
    const open = [...this.state.damage.values()].filter(({ accepted }) => !accepted);
    if (open.length === 0 && !this.state.hasUnknownLoss) return [];
    const suspended = this.state.hasUnknownLoss ? ' Retention is suspended.' : '';
    return [
      new HoldMQError(
        'STORE_DAMAGED',
        `Stored data is damaged and was passed over: ${listSome(open.map(describeDamage))}.${suspended}`,
        'Check the disk. Restore the volume from a snapshot, or accept the loss: holdmq broker accept NAME',
      ),
    ];
  }

  #report(damage: Damage): void {
    const known = this.state.damage.get(damage.position);
    if (known && known.length >= damage.length) return;
    this.found++;
    this.logger.error(
      { position: damage.position, bytes: damage.length, lost: describeDamage(damage) },
      'Stored data is damaged',
    );
    this.state.apply({ op: 'damage', damage });
    this.persist?.(damage);
  }
}
