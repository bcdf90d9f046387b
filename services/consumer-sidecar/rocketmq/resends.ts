import type { Clock } from '../../runtime/clock';
import type { UnaryCall } from '../../runtime/rpc/handlers';
import type { Published } from '../publisher';

/** An SDK sends again within a second of giving up. */
const REMEMBER_MS = 2000;

/**
 * An SDK gives a send 3 s and then sends it again, while the first may still be waiting for its broker to restart.
 * The second joins the first, so that the message is stored once.
 */
export class Resends {
  readonly #sends = new Map<string, Promise<Published[]>>();

  constructor(private readonly clock: Clock) {}

  async once(key: string, call: Pick<UnaryCall, 'onCancel'>, send: () => Promise<Published[]>): Promise<Published[]> {
    let sending = this.#sends.get(key);
    if (!sending) this.#sends.set(key, (sending = send()));
    let [abandoned, stored] = [false, false];
    call.onCancel(() => (abandoned = true));
    try {
      const results = await sending;
      stored = results.every(({ error }) => !error);
      return results;
    } finally {
      if (abandoned && stored) this.clock.after(REMEMBER_MS, () => this.#sends.delete(key));
      else this.#sends.delete(key);
    }
  }
}
