import type { Random } from '../../runtime/random';

/**
 * Gives every place one turn in each lap. A lap starts at random, so that batches which are large and small by turns
 * do not load the same places every time.
 */
export class Rotation {
  #start = 0;
  #turn = Infinity;

  constructor(private readonly random: Random) {}

  /** An index below `places`, which may differ from call to call. */
  next(places: number): number {
    if (this.#turn >= places) {
      this.#turn = 0;
      this.#start = Math.floor(this.random.fraction() * places);
    }
    return (this.#start + this.#turn++) % places;
  }
}
