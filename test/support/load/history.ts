import { appendFileSync, chmodSync, closeSync, fstatSync, openSync, readSync } from 'node:fs';
import { eventually } from '../eventually';

export interface Sent {
  type: 'sent';
  id: string;
  key?: string;
  tag?: string;
}

export interface Started {
  type: 'started';
  id: string;
  /** Names this one call of the handler. */
  run: string;
  /** As in `broker-0/3`. */
  queue: string;
  offset: number;
  epoch: number;
  /** It will wait until it is aborted. */
  stalls?: true;
  /** Names the call of a batch handler, which has a run for each of its messages. */
  batch?: string;
  /** The tags that its member asked for, if not all. */
  filter?: readonly string[];
}

/** What an operator did or saw. */
type Operation =
  /** It is among the dead letters. */
  | { type: 'dead'; id: string }
  /** A redrive or a reset is about to be asked for. The request may fail. */
  | { type: 'redriving'; id: string }
  | { type: 'resetting'; to: 'earliest' | 'latest' }
  /** The last reset has succeeded. */
  | { type: 'reset' }
  /** From now on the group is owed the messages with these tags, and no others. */
  | { type: 'filter'; tags: readonly string[] }
  /** A harsh fault crashes something or breaks its connections. */
  | { type: 'fault'; fault: string; harsh: boolean }
  | { type: 'healed'; fault: string };

export type Happening =
  | Sent
  | { type: 'confirmed'; id: string; broker?: string }
  | { type: 'failed'; id: string; error: string }
  | Started
  | { type: 'handled' | 'threw' | 'died'; id: string; run: string }
  | { type: 'aborted'; id: string; run: string; reason: string }
  /** Its signal has fired. It may work on. */
  | { type: 'signalled'; id: string; run: string; reason: string }
  | { type: 'ready' }
  | Operation;

/** `by` is the application's name, which it keeps over restarts. */
export type Event<What = Happening> = What & { by: string; atMs: number };

/** Only a bound on hangs. */
const PATIENCE_MS = 90_000;

/**
 * All that the applications (app.js) have done. They append to one file, a line a write, so the lines are in the order
 * in which things happened, whatever the clocks say, and a `kill -9` loses none.
 */
export class History {
  readonly #events: Event[] = [];
  readonly #open = new Map<string, Event<Sent> & { confirmed: boolean }>();
  #position = 0;

  constructor(readonly path: string) {
    appendFileSync(path, '');
    // In containers they run as another user.
    chmodSync(path, 0o666);
  }

  get events(): readonly Event[] {
    const file = openSync(this.path, 'r');
    const fresh = Buffer.alloc(fstatSync(file).size - this.#position);
    readSync(file, fresh, { position: this.#position });
    closeSync(file);
    this.#position += fresh.lastIndexOf('\n') + 1;
    for (const line of fresh.toString().split('\n').slice(0, -1)) this.#take(JSON.parse(line));
    return this.#events;
  }

  /** Waits for that many such events, from now on or from that index, and gives the first. */
  sees(what: string, matches: (event) => unknown, { count = 1, from = this.events.length } = {}): Promise<Event> {
    return eventually(() => {
      const found = this.events.slice(from).filter(matches);
      if (found.length < count) throw new Error(`Waited in vain for ${what}: ${found.length} of ${count}.`);
      return found[0];
    }, PATIENCE_MS);
  }

  /** Waits until each of these applications has had new messages confirmed or handled. */
  async active(...names: string[]) {
    const works = (name: string) => (event) => event.by === name && ['confirmed', 'handled'].includes(event.type);
    await Promise.all(names.map((name) => this.sees(`work by ${name}`, works(name), { count: 10 })));
  }

  /**
   * Waits until every message that is sent by now, or every such one, has failed or been handled. Those that a
   * producer left unanswered when it was killed are passed over, once it has been started again.
   */
  async settled(matches: (sent: Sent) => unknown = () => true) {
    void this.events;
    const ids = [...this.#open.values()].filter(matches).map(({ id }) => id);
    await eventually(() => {
      void this.events;
      const left = ids.filter((id) => this.#open.has(id));
      if (left.length > 0) throw new Error(`${left.length} messages are not handled, such as ${left[0]}.`);
    }, PATIENCE_MS);
  }

  #take(event: Event) {
    this.#events.push(event);
    if (event.type === 'sent') this.#open.set(event.id, { ...event, confirmed: false });
    if (event.type === 'confirmed' && this.#open.has(event.id)) this.#open.get(event.id)!.confirmed = true;
    if (event.type === 'failed' || event.type === 'handled') this.#open.delete(event.id);
    if (event.type !== 'ready') return;
    for (const { id, by, confirmed } of this.#open.values()) if (by === event.by && !confirmed) this.#open.delete(id);
  }
}
