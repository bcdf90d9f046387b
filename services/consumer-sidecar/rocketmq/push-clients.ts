import { HoldMQError } from '../../protocol/errors';
import type { InterestInput } from '../../protocol/generated/wire';
import type { Clock, Timer } from '../../runtime/clock';
import type { Caller } from '../../runtime/security/caller';
import type { Handout } from '../handout';
import type { Poll, Poller } from '../poller';
import type { SidecarCore } from '../sidecar-core';

/** Three heartbeats. */
const SILENCE_MS = 30_000;
/** A client that lives on after its stream has closed calls again within this time. */
const SILENCE_AFTER_CLOSE_MS = 2000;

interface Subscription {
  readonly poller: Poller;
  /** The last poll that brought messages. A client repeats its id if the answer never came. */
  answered?: { readonly attemptId: string; readonly handouts: readonly Handout[] };
}

interface PushClient {
  readonly subscriptions: Map<string, Subscription>;
  openPolls: number;
  timer?: Timer;
}

/**
 * A PushConsumer never renews its messages: they are its own for as long as it lives. So these are the only clients
 * that the adapter keeps track of, to give their messages back when they have gone.
 */
export class PushClients {
  readonly #clients = new Map<string, PushClient>();

  constructor(
    private readonly core: Pick<SidecarCore, 'poller'>,
    private readonly clock: Clock,
  ) {}

  async receive(key: string, caller: Caller, interest: InterestInput, poll: Poll, attemptId = ''): Promise<Handout[]> {
    const client = this.#clients.get(key) ?? { subscriptions: new Map<string, Subscription>(), openPolls: 0 };
    const subscription = this.#subscribe(key, client, caller, interest);
    this.#clients.set(key, client);
    if (subscription.answered?.attemptId === attemptId) {
      const reason = new HoldMQError('TIMEOUT', 'The message never reached the application.', '');
      for (const handout of subscription.answered.handouts) handout.giveBack(reason);
    }
    subscription.answered = undefined;
    client.openPolls++;
    const handouts = await subscription.poller.receive(poll).finally(() => client.openPolls--);
    if (attemptId !== '') subscription.answered = { attemptId, handouts };
    if (handouts.length > 0) this.#expect(key, SILENCE_MS);
    return handouts;
  }

  heardFrom(key: string): void {
    this.#expect(key, SILENCE_MS);
  }

  lostStreamOf(key: string): void {
    this.#expect(key, SILENCE_AFTER_CLOSE_MS);
  }

  /** What the client has not settled is delivered again at once. It may never have seen it, so no attempt is spent. */
  remove(key: string): void {
    const client = this.#clients.get(key);
    this.#clients.delete(key);
    client?.timer?.cancel();
    for (const { poller } of client?.subscriptions.values() ?? []) poller.close();
  }

  #subscribe(key: string, { subscriptions }: PushClient, caller: Caller, interest: InterestInput): Subscription {
    const name = JSON.stringify(interest);
    const known = subscriptions.get(name);
    if (known) return known;
    const poller = this.core.poller(caller, interest, () => {
      poller.close();
      subscriptions.delete(name);
      if (subscriptions.size === 0) this.remove(key);
    });
    return subscriptions.set(name, { poller }).get(name)!;
  }

  #expect(key: string, withinMs: number): void {
    const client = this.#clients.get(key);
    if (!client) return;
    client.timer?.cancel();
    // `every`, because it does not keep a stopped sidecar's process alive.
    client.timer = this.clock.every(withinMs, () =>
      client.openPolls > 0 ? this.#expect(key, SILENCE_MS) : this.remove(key),
    );
  }
}
