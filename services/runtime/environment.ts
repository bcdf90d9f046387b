import { systemClock, type Clock } from './clock';
import type { Logger } from './logger';
import { systemRandom, type Random } from './random';
import { grpcNetwork } from './rpc/grpc-network';
import type { Network } from './rpc/network';

/** What logic is handed, instead of reaching for it. So a whole cluster can run in one process, from a seed. */
export interface Environment {
  readonly clock: Clock;
  readonly random: Random;
  readonly network: Network;
  readonly logger: Logger;
}

export const systemEnvironment = (logger: Logger): Environment => ({
  clock: systemClock,
  random: systemRandom,
  network: grpcNetwork,
  logger,
});
