/** Messages that a scan has gone past, and must come back for. All of them lie from `from` to `last`. */
export interface Line {
  /** The hash of their order key, or 0 for messages without one that were returned. */
  readonly key: number;
  from: number;
  last: number;
  /** The last step that went past one of them. That step must not take a later one. */
  passedInStep: number;
}

/** So that a step costs the same however many lines are ready. */
const LINES_PER_STEP = 256;
/** Returns add lines to every filter's scan, also to one that nobody is pulling from. Beyond this they become one. */
const MAX_UNKEYED_LINES = 4096;

/**
 * How far the members with one filter have looked through one queue. Below the frontier, every message that they could
 * want is acknowledged, out, or in a line. A line costs two offsets, however long it is.
 */
export class FilterScan {
  /** The lines that nothing is known to block. */
  readonly #ready = new Set<Line>();
  readonly #byKey = new Map<number, Line>();
  /** These are always ready. */
  readonly #unkeyed = new Set<Line>();
  #step = 0;
  #stepFrom = 0;

  constructor(public frontier: number) {}

  get hasReadyLines(): boolean {
    return this.#ready.size > 0;
  }

  get keyCount(): number {
    return this.#byKey.size;
  }

  /**
   * Some of the lines that can be served, each moved up to its first message that is neither acknowledged nor out.
   * The lines whose key is in use go back to waiting. Those that begin at or above `end` are left out.
   */
  readyLines(end: number, nextAvailable: (offset: number) => number, isInUse: (key: number) => boolean): Line[] {
    const lines: Line[] = [];
    for (const line of this.#ready) {
      if (line.key !== 0 && isInUse(line.key)) this.#ready.delete(line);
      else if (this.#advance(line, nextAvailable(line.from)) && line.from < end) lines.push(line);
      if (lines.length === LINES_PER_STEP) break;
    }
    return lines;
  }

  /** A step looks at consecutive messages, from this offset on. */
  beginStep(from: number): void {
    this.#step++;
    this.#stepFrom = from;
  }

  /** Whether an earlier message with this key is waiting, which this step has not seen or could not take. */
  hasEarlier(key: number): boolean {
    const line = this.#byKey.get(key);
    return line !== undefined && (line.from < this.#stepFrom || line.passedInStep === this.#step);
  }

  /** The step goes past a message with an order key. Its line waits until `wake` is called for the key. */
  pass(key: number, offset: number): void {
    const isFirst = !this.hasEarlier(key);
    const line = this.#include(key, offset, offset);
    if (!isFirst) return;
    line.from = offset;
    line.passedInStep = this.#step;
    this.#ready.delete(line);
  }

  /** The step has leased a message with an order key. */
  took(key: number, offset: number): void {
    const line = this.#byKey.get(key);
    if (line && this.#advance(line, offset + 1)) this.#ready.delete(line);
  }

  /** The step has dealt with all below `upTo`, for the frontier and for these lines. */
  endStep(upTo: number, lines: readonly Line[]): void {
    if (this.#stepFrom <= this.frontier) this.frontier = Math.max(this.frontier, upTo);
    for (const line of lines) if (this.#ready.has(line) && line.from >= this.#stepFrom) this.#advance(line, upTo);
  }

  /** Messages are no longer out, and are not acknowledged. They share `key`, or have none. */
  putBack(key: number, from: number, to: number): void {
    const last = Math.min(to, this.frontier) - 1;
    if (from > last) return;
    if (key === 0) this.#addUnkeyed({ key, from, last, passedInStep: 0 });
    else this.#include(key, from, last);
  }

  /** What blocked a key may be gone. */
  wake(key: number): void {
    const line = this.#byKey.get(key);
    if (line) this.#ready.add(line);
  }

  wakeAll(): void {
    for (const line of this.#byKey.values()) this.#ready.add(line);
  }

  #addUnkeyed(line: Line): void {
    if (this.#unkeyed.size === MAX_UNKEYED_LINES) {
      for (const other of this.#unkeyed) {
        line.from = Math.min(line.from, other.from);
        line.last = Math.max(line.last, other.last);
        this.#ready.delete(other);
      }
      this.#unkeyed.clear();
    }
    this.#unkeyed.add(line);
    this.#ready.add(line);
  }

  #include(key: number, from: number, last: number): Line {
    const line = this.#byKey.get(key) ?? { key, from, last, passedInStep: 0 };
    line.from = Math.min(line.from, from);
    line.last = Math.max(line.last, last);
    this.#byKey.set(key, line);
    return line;
  }

  /** Returns whether any of the line is left. */
  #advance(line: Line, from: number): boolean {
    line.from = Math.max(line.from, from);
    if (line.from <= line.last) return true;
    this.#ready.delete(line);
    this.#byKey.delete(line.key);
    this.#unkeyed.delete(line);
    return false;
  }
}
