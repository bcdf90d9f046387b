import assert from 'node:assert/strict';

/** An order key whose messages are out. They are all from one queue, and with one holder. */
export interface KeyLock<Holder, Queue> {
  readonly holder: Holder;
  readonly queue: Queue;
  /** How many of its messages are out. */
  count: number;
  /** The highest offset that has been leased under this lock. */
  last: number;
  /** Other queues that have a message with this key, as the retry queue has after a redrive. */
  contenders: Set<Queue> | undefined;
}

/** The order keys that are in use in one subscription, by their hashes. */
export class KeyLocks<Holder, Queue> {
  readonly #locks = new Map<number, KeyLock<Holder, Queue>>();

  constructor(private readonly onFree: (key: number, queue: Queue) => void) {}

  get(key: number): KeyLock<Holder, Queue> | undefined {
    return this.#locks.get(key);
  }

  /** Like `get`, for a queue that has a message with the key. That queue hears when the key is free. */
  contend(key: number, queue: Queue): KeyLock<Holder, Queue> | undefined {
    const lock = this.#locks.get(key);
    if (lock && lock.queue !== queue) (lock.contenders ??= new Set()).add(queue);
    return lock;
  }

  add(key: number, holder: Holder, queue: Queue, offset: number): void {
    const lock = this.#locks.get(key);
    if (!lock) {
      this.#locks.set(key, { holder, queue, count: 1, last: offset, contenders: undefined });
      return;
    }
    assert(lock.holder === holder && lock.queue === queue, 'An order key is out with two holders');
    lock.count++;
    lock.last = Math.max(lock.last, offset);
  }

  remove(key: number): void {
    const lock = this.#locks.get(key)!;
    if (--lock.count > 0) return;
    this.#locks.delete(key);
    this.onFree(key, lock.queue);
    for (const queue of lock.contenders ?? []) this.onFree(key, queue);
  }
}
