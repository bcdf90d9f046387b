import type { Random } from '../../../services/runtime/random';
import { seededRandom } from '../environment';

/** Seeded randomness, in the shapes that a simulation asks for. */
export class Dice implements Random {
  readonly fraction: () => number;
  readonly id: () => string;

  constructor(seed: number) {
    ({ fraction: this.fraction, id: this.id } = seededRandom(seed));
  }

  /** Dice of their own for one part, so that what it draws does not shift what the others get. */
  fork() {
    return new Dice(this.below(2 ** 31));
  }

  chance(probability: number) {
    return this.fraction() < probability;
  }

  below(count: number) {
    return Math.floor(this.fraction() * count);
  }

  /** Each order of magnitude is as likely as the others. */
  between(least: number, most: number) {
    return least * (most / least) ** this.fraction();
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.below(choices.length)];
  }
}
