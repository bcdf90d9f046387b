import { asHoldMQError } from '../../protocol/errors';
import { BROKER_SERVICE } from '../../protocol/services';
import { backoffMs } from '../../runtime/backoff';
import type { Timer } from '../../runtime/clock';
import type { Cluster } from '../cluster/cluster';
import { mayPass } from '../cluster/route';
import type { Inbox } from './inbox';
import type { QueueReader } from './queue-reader';

/** A group's cursor on one queue: where its reader starts, and what `commit` moves. */
export class GroupCursor {
  #token: string | undefined;
  #committed = 0;
  #retry: Timer | undefined;
  #stopped = false;

  constructor(
    private readonly group: string,
    private readonly reader: QueueReader,
    private readonly services: { readonly cluster: Cluster; readonly inbox: Inbox },
  ) {
    void this.#look(0);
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
    this.#stopped = true;
    this.#retry?.cancel();
  }

  async #look(failures: number): Promise<void> {
    const { cluster, inbox } = this.services;
    const { topic, broker, queueId } = this.reader.queue;
    try {
      const { cursors } = await cluster.callBroker(topic, broker, BROKER_SERVICE.GetCursors, {
        group: this.group,
        topic,
      });
      if (this.#stopped) return;
      this.#token = cursors[queueId]!.token;
      this.#committed = cursors[queueId]!.floor;
      if (!this.reader.started) this.reader.seek({ offset: this.#committed });
    } catch (thrown) {
      if (this.#stopped) return;
      const error = asHoldMQError(thrown);
      if (!mayPass(error) && error.code !== 'GROUP_NOT_FOUND') inbox.report(error);
      const { clock, random } = cluster.environment;
      this.#retry = clock.after(backoffMs(random, failures + 1), () => void this.#look(failures + 1));
    }
  }
}
