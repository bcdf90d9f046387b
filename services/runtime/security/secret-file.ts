import { readFileSync } from 'node:fs';
import { HoldMQError, messageOf } from '../../protocol/errors';

/** The text of a certificate, key, password or users file, without the line end that editors add. */
export function readSecretFile(what: string, path: string): string {
  try {
    return new TextDecoder().decode(readFileSync(path)).replace(/[\r\n]+$/, '');
  } catch (cause) {
    const problem = `Cannot read the ${what}: ${messageOf(cause)}.`;
    throw new HoldMQError('INVALID_CONFIG', problem, 'Check the path and its permissions.', { cause });
  }
}
