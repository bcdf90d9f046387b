import { TIMING } from '../../protocol/timing';
import type { Presence, State } from '../state/state';
import { TICK_MS } from './link';
import { PLACEHOLDER } from './member-link';

/** The peers of a frozen replica take up to 8 s to notice, and then have to reach another. */
const REPLICA_SILENCE_MS = TIMING.silenceMs + 5000;

/** Finds the brokers and members that are gone: their stream is over, or their replica has long been silent. */
export class Departures {
  #ticks = 0;
  readonly #beats = new Map<string, { readonly beat: number; readonly sinceTick: number }>();

  constructor(private readonly replica: string) {}

  /** Time without the registry does not count, since nobody could be heard in it. */
  tick({ replicas, offline }: State): void {
    if (offline) return;
    this.#ticks++;
    for (const replica of this.#beats.keys()) if (replicas.get(replica) === undefined) this.#beats.delete(replica);
    for (const [replica, beat] of replicas.entries()) {
      if (this.#beats.get(replica)?.beat !== beat) this.#beats.set(replica, { beat, sinceTick: this.#ticks });
    }
  }

  /** Returns the names of the brokers that have gone down. */
  sweep(state: State, isOpen: (link: string) => boolean): string[] {
    const { replicas, registrations, members } = state;
    replicas.set(this.replica, Math.floor((this.#ticks * TICK_MS) / TIMING.heartbeatMs));
    for (const [replica, { beat, sinceTick }] of this.#beats) {
      const silent = replicas.get(replica) === beat && (this.#ticks - sinceTick) * TICK_MS > REPLICA_SILENCE_MS;
      if (silent && replica !== this.replica) replicas.delete(replica);
    }
    const isGone = ({ replica, link }: Presence): boolean => {
      if (replica === this.replica) return !isOpen(link);
      return replica === PLACEHOLDER.replica ? !state.inGrace : replicas.get(replica) === undefined;
    };
    for (const [key, membership] of members.entries()) if (isGone(membership)) members.delete(key);
    const gone = registrations.entries().filter(([, registration]) => registration.up && isGone(registration));
    for (const [name, registration] of gone) registrations.set(name, { ...registration, up: false });
    return gone.map(([name]) => name);
  }
}
