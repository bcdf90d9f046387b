import { firstWhere } from '../../runtime/binary-search';
import { Fifo } from './fifo';

/**
 * - `blocked`: behind an earlier message with its key.
 * - `ready`: may be taken.
 * - `running`: with the application.
 * - `resting`: failed, and waiting for the broker's verdict or for its next attempt. It still holds back its key.
 * - `gone`: settled.
 */
type SlotState = 'blocked' | 'ready' | 'running' | 'resting' | 'gone';

/** A message's place in a `ProcessQueue`, which alone changes `state`, `earlier` and `later`. */
export class Slot {
  state: SlotState = 'blocked';
  /** Its neighbours among the messages with its key. */
  earlier: this | undefined = undefined;
  later: this | undefined = undefined;

  constructor(
    readonly offset: number,
    readonly sizeBytes: number,
    /** Empty if it waits for no other message. */
    readonly key: string,
  ) {}
}

/** One queue's messages from their pull to their settlement. It decides which may run, and knows nothing else. */
export class ProcessQueue<Entry extends Slot> {
  /**
   * By rising offset, with gone ones until they outweigh the rest. A `Map` with this much coming and going would carry
   * most of its entries into the old generation, where the garbage collector pays dearly for them.
   */
  #entries: Entry[] = [];
  readonly #lastOfKey = new Map<string, Entry>();
  /** An entry that is settled from outside stays here until it comes to the front. */
  readonly #ready = new Fifo<Entry>();
  #count = 0;
  #sizeBytes = 0;
  #goneBytes = 0;
  #running = 0;

  get count(): number {
    return this.#count;
  }

  get sizeBytes(): number {
    return this.#sizeBytes;
  }

  get running(): number {
    return this.#running;
  }

  get(offset: number): Entry | undefined {
    const entries = this.#entries;
    const entry = entries[firstWhere(entries.length, (at) => entries[at]!.offset >= offset)];
    return entry?.offset === offset && entry.state !== 'gone' ? entry : undefined;
  }

  *values(): Iterable<Entry> {
    for (const entry of this.#entries) if (entry.state !== 'gone') yield entry;
  }

  /** Offsets must rise. */
  add(entry: Entry): void {
    this.#entries.push(entry);
    this.#count++;
    this.#sizeBytes += entry.sizeBytes;
    if (entry.key !== '') {
      entry.earlier = this.#lastOfKey.get(entry.key);
      if (entry.earlier) entry.earlier.later = entry;
      this.#lastOfKey.set(entry.key, entry);
    }
    this.requeue(entry);
  }

  /** The entry that should start next. */
  next(): Entry | undefined {
    for (let entry; (entry = this.#ready.peek()); this.#ready.shift()) if (entry.state === 'ready') return entry;
    return undefined;
  }

  /** The entry that may join a batch right after this one, because it waits for nothing else. */
  follower(entry: Entry): Entry | undefined {
    return entry.later?.state === 'blocked' ? entry.later : undefined;
  }

  /** For an entry from `next` or `follower`. */
  start(entry: Entry): void {
    this.#enter(entry, 'running');
  }

  rest(entry: Entry): void {
    this.#enter(entry, 'resting');
  }

  /** Lets the entry run again, in its turn. */
  requeue(entry: Entry): void {
    this.#enter(entry, entry.earlier ? 'blocked' : 'ready');
    if (!entry.earlier) this.#ready.push(entry);
  }

  remove(entry: Entry): void {
    this.#enter(entry, 'gone');
    this.#count--;
    this.#sizeBytes -= entry.sizeBytes;
    this.#goneBytes += entry.sizeBytes;
    if (this.#goneBytes > this.#sizeBytes) this.sweep();
    if (entry.key === '') return;
    const { earlier, later } = entry;
    entry.earlier = entry.later = undefined;
    if (earlier) earlier.later = later;
    if (later) later.earlier = earlier;
    else if (earlier) this.#lastOfKey.set(entry.key, earlier);
    else this.#lastOfKey.delete(entry.key);
    if (later?.state === 'blocked') this.requeue(later);
  }

  /** Lets go of the entries that are gone. */
  sweep(): void {
    this.#entries = this.#entries.filter(({ state }) => state !== 'gone');
    this.#goneBytes = 0;
  }

  #enter(entry: Entry, state: SlotState): void {
    if (entry.state === 'running') this.#running--;
    if (state === 'running') this.#running++;
    entry.state = state;
  }
}
