import type { Clock } from '../../runtime/clock';
import { DEFAULT_HANDLER_TIMEOUT_MS } from './consumer-settings';
import type { Delivery, Demand } from './delivery';
import { Fifo } from './fifo';
import type { OwnedQueue } from './owned-queue';
import type { Appetite } from './queue-deliveries';

/** The queues that have messages to take, served in turn. */
export class ReadyQueues {
  readonly #turns = new Fifo<OwnedQueue>();
  #announced = false;

  constructor(
    private readonly clock: Clock,
    private readonly onReady: () => void,
  ) {}

  add(queue: OwnedQueue): void {
    queue.listed = true;
    this.#turns.push(queue);
    if (this.#announced) return;
    this.#announced = true;
    queueMicrotask(this.#announce);
  }

  take(demand: Demand): Delivery[] {
    const { maxMessages, maxBytes = Infinity, timeoutMs = DEFAULT_HANDLER_TIMEOUT_MS, batch = false } = demand;
    const taken: Delivery[] = [];
    if (!this.#turns.peek()) return taken;
    const nowMs = this.clock.monotonicMs();
    const appetite: Appetite = { taken, demand, deadlineMs: nowMs + timeoutMs, bytesLeft: maxBytes };
    for (let queue; taken.length < maxMessages && appetite.bytesLeft > 0 && (queue = this.#turns.shift());) {
      if (queue.canDeliver(nowMs)) queue.deliveries.take(appetite);
      queue.listed = queue.canDeliver(nowMs);
      if (queue.listed) this.#turns.push(queue);
      if (batch && taken.length > 0) break;
    }
    return taken;
  }

  readonly #announce = (): void => {
    this.#announced = false;
    this.onReady();
  };
}
