import { systemClock, type Clock } from './clock';
import type { Logger } from './logger';
import { systemRandom, type Random } from './random';

/** What logic is handed, instead of reaching for it. */
export interface Environment {
  readonly clock: Clock;
  readonly random: Random;
  readonly logger: Logger;
}

export const systemEnvironment = (logger: Logger): Environment => ({
  clock: systemClock,
  random: systemRandom,
  logger,
});
