import { randomBytes } from 'node:crypto';

export interface Random {
  /** From 0 up to, but not including, 1. */
  fraction(): number;
  /** 20 hexadecimal digits that nobody else has, and nobody can guess. */
  id(): string;
}

export const systemRandom: Random = {
  fraction: () => Math.random(),
  id: () => randomBytes(10).toString('hex'),
};
