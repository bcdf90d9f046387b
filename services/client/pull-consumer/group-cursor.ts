import { HoldMQError } from '../../protocol/errors';
import type { Filter, Grant } from '../../protocol/generated/wire';
import { BROKER_SERVICE } from '../../protocol/services';
import { backoffMs } from '../../runtime/backoff';
import type { Timer } from '../../runtime/clock';
import type { Cluster } from '../cluster/cluster';
import { mayPass } from '../cluster/route';
import type { ConsumeStream } from '../consume-stream';
import type { Inbox } from './inbox';
import type { QueueReader } from './queue-reader';

export interface CursorOwner {
  readonly group: string;
  readonly memberId: string;
  readonly filter: Filter;
}

/**
 * A group's cursor on one queue. It takes the lease just long enough to learn where the group stands and to get the
 * token for acknowledging, which outlives the lease.
 */
export class GroupCursor {
  #token: string | undefined;
  #committed = 0;
  #acquireId: number | undefined;
  #retry: Timer | undefined;

  constructor(
    private readonly owner: CursorOwner,
    private readonly reader: QueueReader,
    private readonly stream: ConsumeStream,
    private readonly services: { readonly cluster: Cluster; readonly inbox: Inbox },
  ) {
    this.#acquire(0);
  }

  /** Acknowledges all that lies before the reader's position. */
  async commit(): Promise<void> {
    const { position = 0, queue } = this.reader;
    if (this.#token === undefined || position <= this.#committed) return;
    const ack = { cursorToken: this.#token, ranges: [this.#committed, position] };
    await this.services.cluster.callBroker(queue.topic, queue.broker, BROKER_SERVICE.Settle, { ack });
    this.#committed = Math.max(this.#committed, position);
  }

  stop(): void {
    this.#retry?.cancel();
    if (this.#acquireId === undefined) return;
    this.stream.forget(this.#acquireId);
    this.#release({ acquireRequestId: this.#acquireId });
  }

  #acquire(failures: number): void {
    const { topic, queueId } = this.reader.queue;
    const { clock, random } = this.services.cluster.environment;
    this.#acquireId = this.stream.acquire({ ...this.owner, topic, queueId }, (answer) => {
      this.#acquireId = undefined;
      if (!(answer instanceof HoldMQError)) return this.#granted(answer);
      if (!mayPass(answer) && answer.code !== 'GROUP_NOT_FOUND') this.services.inbox.report(answer);
      this.#retry = clock.after(backoffMs(random, failures + 1), () => this.#acquire(failures + 1));
    });
  }

  #granted({ leaseToken, cursorToken, floor }: Grant): void {
    this.#token = cursorToken;
    this.#committed = floor;
    this.#release({ leaseToken });
    if (!this.reader.started) this.reader.seek({ offset: floor });
  }

  /** A release can only fail with its stream, and the broker then frees the lease by itself. */
  #release(request: { leaseToken?: string; acquireRequestId?: number }): void {
    this.stream.release(request, () => undefined);
  }
}
