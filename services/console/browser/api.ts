import { errorFromWire, HoldMQError, type ErrorFields } from '../../protocol/errors';
import type { OPERATIONS } from '../operations';

type Operations = {
  [Name in keyof typeof OPERATIONS]: {
    input: Parameters<(typeof OPERATIONS)[Name]['run']>[1];
    output: Awaited<ReturnType<(typeof OPERATIONS)[Name]['run']>>;
  };
} & {
  signIn: { input: { user: string; password: string }; output: { token: string } };
  signOut: { input: object; output: object };
  whoAmI: { input: object; output: { user: string | null } };
};

const TOKEN_KEY = 'holdmq-token';

export async function call<Name extends keyof Operations>(
  name: Name,
  input: Operations[Name]['input'],
): Promise<Operations[Name]['output']> {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const response = await fetch(`api/${name}`, {
    method: 'POST',
    headers: { 'content-type': 'application/json', ...(token && { authorization: `Bearer ${token}` }) },
    body: JSON.stringify(input),
  }).catch(() => undefined);
  // What is not JSON comes from a proxy in between.
  if (!response?.headers.get('content-type')?.includes('json')) {
    throw new HoldMQError('UNAVAILABLE', 'The console does not answer.', 'Check that it is still running.');
  }
  const answer: unknown = await response.json();
  if (response.ok) return answer as Operations[Name]['output'];
  const error = errorFromWire(answer as ErrorFields);
  if (token && response.headers.has('www-authenticate')) forgetSession();
  throw error;
}

/** Reloading leaves nothing of the last user's in memory. */
function forgetSession(): void {
  sessionStorage.removeItem(TOKEN_KEY);
  location.reload();
}

export async function signIn(user: string, password: string): Promise<void> {
  sessionStorage.setItem(TOKEN_KEY, (await call('signIn', { user, password })).token);
}

export async function signOut(): Promise<void> {
  await call('signOut', {}).finally(forgetSession);
}
