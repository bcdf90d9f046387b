import { useEffect, useState } from 'preact/hooks';
import { asHoldMQError, type HoldMQError } from '../../protocol/errors';

export const LIVE_PERIOD_MS = 2000;

/** Tells every query to ask again, after the user has changed something. */
const changes = new EventTarget();

export interface Query<T> {
  /** The last answer. It stays when a refresh fails. */
  readonly data?: T;
  readonly error?: HoldMQError;
}

/** Asks whenever `key` changes, after every action, and with a period also while the tab is in view. */
export function useQuery<T>(key: string, ask: () => Promise<T>, periodMs?: number): Query<T> {
  const [state, setState] = useState<Query<T> & { key: string }>({ key });
  useEffect(() => {
    let timer: number | undefined;
    let latest = 0;
    const load = async (): Promise<void> => {
      const turn = ++latest;
      clearTimeout(timer);
      const outcome = await ask().then(
        (data) => ({ data, error: undefined }),
        (error: unknown) => ({ error: asHoldMQError(error) }),
      );
      if (turn !== latest) return;
      setState((before) => ({ ...(before.key === key && before), ...outcome, key }));
      if (periodMs !== undefined) timer = window.setTimeout(loadIfSeen, periodMs);
    };
    const loadIfSeen = (): void => void (document.hidden || load());
    const listening = new AbortController();
    changes.addEventListener('change', loadIfSeen, listening);
    if (periodMs !== undefined) document.addEventListener('visibilitychange', loadIfSeen, listening);
    void load();
    return () => {
      latest++;
      clearTimeout(timer);
      listening.abort();
    };
  }, [key]);
  return state.key === key ? state : {};
}

export interface Action<Input, Output> {
  readonly start: (input: Input) => void;
  readonly busy: boolean;
  readonly result?: Output;
  readonly error?: HoldMQError;
}

/** Something that the user sets off. */
export function useAction<Output, Input = void>(act: (input: Input) => Promise<Output>): Action<Input, Output> {
  const [state, setState] = useState<Omit<Action<Input, Output>, 'start'>>({ busy: false });
  const start = (input: Input): void => {
    setState({ busy: true });
    act(input)
      .then(
        (result) => setState({ busy: false, result }),
        (error: unknown) => setState({ busy: false, error: asHoldMQError(error) }),
      )
      .finally(() => changes.dispatchEvent(new Event('change')));
  };
  return { ...state, start };
}
