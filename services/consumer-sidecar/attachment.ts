import type { Demand } from '../client/consumer/delivery';
import type { HookChain } from '../client/hooks/hooks';
import { HoldMQError } from '../protocol/errors';
import type { Feed, FeedUser } from './feed';
import type { Feeds } from './feeds';
import { Handout, type HandoutOwner } from './handout';

export interface AttachmentListener {
  /** A handout was settled, aborted or given back. */
  onRoom(): void;
  /** Without it, the application cannot be told to stop, so it keeps a handout for as long as the engine times it. */
  onAbort?(handle: string, reason: HoldMQError): void;
  onWaiting?(reason: HoldMQError | undefined): void;
  /** The sidecar takes no more messages. Those that are out can still be settled. */
  onStopping(): void;
}

/** What all of a sidecar's attachments share. */
export interface AttachmentHost {
  readonly feeds: Feeds;
  readonly hooks: HookChain | undefined;
  readonly attachments: Set<Attachment>;
  /** The unsettled handouts, by receipt handle. */
  readonly handouts: Map<string, Handout>;
}

/** One application's use of a feed, and the deliveries that it has not yet settled. */
export class Attachment implements FeedUser, HandoutOwner {
  readonly group: string;
  readonly topic: string;
  readonly hooks: HookChain | undefined;
  taking = false;
  readonly #unsettled = new Set<Handout>();

  constructor(
    readonly feed: Feed,
    readonly listener: AttachmentListener,
    private readonly host: AttachmentHost,
  ) {
    this.group = feed.engine.settings.group;
    this.topic = feed.topic;
    this.hooks = host.hooks;
    feed.users.add(this);
    host.attachments.add(this);
  }

  get unsettled(): number {
    return this.#unsettled.size;
  }

  setTaking(taking: boolean): void {
    this.taking = taking;
    this.feed.updateTaking();
  }

  /** Only for messages that go to the application at once: their time starts now. */
  take(demand: Demand): Handout[] {
    return this.feed.engine.take(demand).map((delivery) => {
      const handout = new Handout(delivery, this);
      this.#unsettled.add(handout);
      this.host.handouts.set(handout.handle, handout);
      return handout;
    });
  }

  /** The application is gone. What it has not settled is delivered again at once, and costs no attempt. */
  close(): void {
    if (!this.host.attachments.delete(this)) return;
    const reason = new HoldMQError('CLOSED', 'The application left without settling the message.', '');
    for (const handout of this.#unsettled) handout.giveBack(reason);
    this.host.feeds.leave(this.feed, this);
  }

  onWaiting(reason: HoldMQError | undefined): void {
    this.listener.onWaiting?.(reason);
  }

  onAbort(handout: Handout, reason: HoldMQError): void {
    const { open, orphaned } = handout.delivery;
    if (open && !orphaned && !this.listener.onAbort) return;
    this.listener.onAbort?.(handout.handle, reason);
    // If the application settles it after all, its handle takes that to the broker.
    handout.giveBack(reason);
  }

  onDone(handout: Handout): void {
    const { handouts, attachments } = this.host;
    this.#unsettled.delete(handout);
    if (handouts.get(handout.handle) === handout) handouts.delete(handout.handle);
    if (attachments.has(this)) this.listener.onRoom();
  }
}
