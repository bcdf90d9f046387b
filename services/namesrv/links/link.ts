import { HoldMQError } from '../../protocol/errors';
import { TIMING } from '../../protocol/timing';
import type { ServerStream } from '../../runtime/rpc/handlers';
import type { Presence, State } from '../state/state';

/** Silence is counted in ticks and not read off the clock, so that namesrv blames no peer for a stall of its own. */
export const TICK_MS = 500;

/** The stream of a broker or a member, which keeps that peer's row in the registry. */
export abstract class Link<Response = never> {
  /** A link that is over has its row swept away. */
  isOver = false;
  #silentTicks = 0;
  #hasClaimed = false;

  constructor(
    readonly presence: Presence,
    protected readonly stream: ServerStream<Response>,
  ) {}

  /**
   * Brings the peer's rows up to date. It may run several times for one change, so it does nothing else: what must
   * follow is in the function that it returns.
   */
  abstract report(state: State): (() => void) | undefined;

  tick(): void {
    if (++this.#silentTicks * TICK_MS <= TIMING.silenceMs) return;
    this.end(new HoldMQError('TIMEOUT', `namesrv heard nothing for ${TIMING.silenceMs / 1000} s.`, 'Call again.'));
  }

  end(error?: unknown): void {
    this.isOver = true;
    this.stream.end(error);
  }

  protected heard(): void {
    this.#silentTicks = 0;
  }

  /** A link takes the row from its peer's earlier link once. It never takes it back from a later one. */
  protected isDisplacedBy(row: Presence | undefined): boolean {
    return this.#hasClaimed && row !== undefined && row.link !== this.presence.link;
  }

  protected claimed({ offline }: State): void {
    this.#hasClaimed ||= !offline;
  }

  protected readonly giveWay = (): void =>
    this.end(new HoldMQError('UNAVAILABLE', 'A newer stream has taken the place of this one.', 'Call again.'));
}
