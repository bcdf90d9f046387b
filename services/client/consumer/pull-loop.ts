import type { Clock } from '../../runtime/clock';
import { BufferCounts } from './process-queue';
import type { Puller, PullLink } from './pull-link';
import { ReadAhead } from './read-ahead';

/**
 * Runs one consumer's pullers over a link to each broker. At the end of each turn of the event loop it shares out what
 * the consumer has room for, and sends what they have to say.
 */
export class PullLoop<P extends Puller<Request>, Link extends PullLink<P, Request>, Request> {
  /** What all the pullers have in memory. */
  readonly buffered = new BufferCounts();
  readonly readAhead: ReadAhead;
  readonly #links = new Map<string, Link>();
  readonly #withOutput = new Set<P>();
  readonly #notPulling = new Set<P>();
  readonly #readingAhead = new Set<P>();
  readonly #behind = new Set<P>();
  #lastPullerId = 0;
  #flushIsDue = false;

  constructor(
    private readonly clock: Clock,
    bufferBytes: number,
    private readonly connect: (broker: string) => Link,
    private readonly beforeFlush?: () => void,
  ) {
    this.readAhead = new ReadAhead(this.buffered, bufferBytes);
  }

  /** By broker. */
  get links(): ReadonlyMap<string, Link> {
    return this.#links;
  }

  add(broker: string, makePuller: (id: number, link: Link) => P): P {
    const link = this.#links.get(broker) ?? this.connect(broker);
    this.#links.set(broker, link);
    const puller = makePuller(++this.#lastPullerId, link);
    link.pullers.set(puller.id, puller);
    return puller;
  }

  remove(puller: P): void {
    this.#links.get(puller.broker)?.pullers.delete(puller.id);
    for (const set of [this.#withOutput, this.#notPulling, this.#readingAhead, this.#behind]) set.delete(puller);
  }

  /** Closes the links that have no pullers, except those to these brokers. */
  closeUnusedLinks(kept?: ReadonlySet<string>): void {
    for (const [broker, link] of this.#links) {
      if (link.pullers.size > 0 || kept?.has(broker)) continue;
      this.#links.delete(broker);
      link.close();
    }
  }

  /** The puller's `drain` has something to say, or may have. */
  onOutput(puller: P): void {
    this.#withOutput.add(puller);
    this.flushSoon();
  }

  /** The puller's `pullState` or `isBehind` may have changed. */
  onChange(puller: P): void {
    const keepIf = (set: Set<P>, belongs: boolean): unknown => (belongs ? set.add(puller) : set.delete(puller));
    keepIf(this.#notPulling, puller.pullState === 'none');
    keepIf(this.#readingAhead, puller.pullState === 'reading-ahead');
    keepIf(this.#behind, puller.isBehind);
  }

  flushSoon(): void {
    if (this.#flushIsDue) return;
    this.#flushIsDue = true;
    this.clock.atTurnEnd(this.#flush);
  }

  readonly #flush = (): void => {
    this.beforeFlush?.();
    this.#flushIsDue = false;
    const nowMs = this.clock.monotonicMs();
    let roundTripMs = 0;
    for (const link of this.#links.values()) if (!link.trouble) roundTripMs = Math.max(roundTripMs, link.roundTripMs);
    const budget = this.readAhead.budget(nowMs, roundTripMs);
    if (budget.messages > 0) for (const puller of this.#notPulling) this.#withOutput.add(puller);
    if (budget.idle) for (const puller of this.#readingAhead) this.#withOutput.add(puller);

    const pullers = [...this.#withOutput];
    const sharers = Math.max(1, this.#behind.size);
    const requests = new Map<Link, Request[]>();
    this.#withOutput.clear();
    for (const puller of pullers) {
      const link = this.#links.get(puller.broker);
      if (!link?.stream.open || !link.pullers.has(puller.id)) continue;
      const request = puller.drain(nowMs, budget, sharers);
      if (request && !requests.get(link)?.push(request)) requests.set(link, [request]);
    }
    for (const [link, list] of requests) link.send(list);
  };
}
