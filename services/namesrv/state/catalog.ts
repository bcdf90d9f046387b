import { isDeepStrictEqual } from 'node:util';
import { HoldMQError } from '../../protocol/errors';
import { nextVersion } from '../../protocol/spec-merge';
import { TIMING } from '../../protocol/timing';
import type { Environment } from '../../runtime/environment';
import { NAMESRV_LIMITS } from '../limits';
import type { Entries, Exchange, Registry } from '../registry/registry';
import { MARK, SPEC_TABLE_NAMES, specStamp, TABLE_NAMES, type State, type TableName, type Tables } from './state';
import { Table } from './table';
import { JOINS } from './versions';

type Join = (theirs: unknown, mine: unknown) => unknown;

const isSpecTable = (table: TableName): boolean => (SPEC_TABLE_NAMES as readonly string[]).includes(table);
const hasChanges = (state: State, tables: readonly TableName[]): boolean =>
  tables.some((table) => state[table].changes.size > 0);

/**
 * This replica's copy of the registry. Changes are decided on the copy and made only if no other replica came first,
 * so replicas agree. The copy outlives the registry: it is served while that is away, and put back if that is emptied.
 */
export class Catalog {
  /** Rises whenever a spec in the copy changes. */
  specChanges = 0;
  /** Why the registry cannot be used now. */
  failure: HoldMQError | undefined;
  readonly #rows = new Map(TABLE_NAMES.map((table) => [table, new Map<string, unknown>()]));
  /** Rows that the copy has and the registry lacks. They go out with the next write. */
  readonly #owed = new Map(TABLE_NAMES.map((table) => [table, new Set<string>()]));
  #loggedFailure: string | undefined;
  #cursor = '';
  #epoch: string | undefined;
  #graceEndsAtMs = Infinity;
  #turn: Promise<unknown> = Promise.resolve();
  #waiting = 0;

  constructor(
    private readonly registry: Registry,
    private readonly environment: Environment,
  ) {}

  get isLoaded(): boolean {
    return this.#epoch !== undefined;
  }

  isAt(cursor: string): boolean {
    return cursor !== '' && cursor === this.#cursor;
  }

  read(): State {
    const { clock } = this.environment;
    const tables = Object.fromEntries([...this.#rows].map(([table, rows]) => [table, new Table(rows)]));
    const inGrace = clock.monotonicMs() < this.#graceEndsAtMs;
    return { ...(tables as Tables), nowMs: clock.nowMs(), inGrace, offline: this.failure !== undefined };
  }

  /** Runs `decide` on the newest state, again if another replica came first. Changes need the registry. */
  change<Result>(decide: (state: State) => Result): Promise<Result> {
    if (this.#waiting < NAMESRV_LIMITS.waitingChanges) return this.#inTurn(decide, false);
    const problem = `${NAMESRV_LIMITS.waitingChanges} changes are waiting at namesrv.`;
    return Promise.reject(new HoldMQError('BUSY', problem, 'Try again shortly.'));
  }

  /** Like `change`, for what brokers and members report. While the registry is away, only the copy is changed. */
  record<Result>(decide: (state: State) => Result): Promise<Result> {
    return this.#inTurn(decide, true);
  }

  #inTurn<Result>(decide: (state: State) => Result, evenOffline: boolean): Promise<Result> {
    const result = this.#turn.then(() => this.#transact(decide, evenOffline));
    const done = (): void => void this.#waiting--;
    this.#waiting++;
    this.#turn = result.then(done, done);
    return result;
  }

  async #transact<Result>(decide: (state: State) => Result, evenOffline: boolean): Promise<Result> {
    await this.#exchange(new Map());
    for (;;) {
      if (this.failure && !this.isLoaded) throw this.failure;
      const state = this.read();
      const result = decide(state);
      if (this.failure && !evenOffline && hasChanges(state, TABLE_NAMES)) throw this.failure;
      if (this.failure) {
        this.#cursor = '';
        this.#apply(this.#stamped(state));
        return result;
      }
      const changes = this.#encode(this.#stamped(state));
      if (changes.size > 0 && !(await this.#exchange(changes))) continue;
      for (const names of this.#owed.values()) names.clear();
      this.#apply(state);
      return result;
    }
  }

  #stamped(state: State): State {
    const owesSpecs = !state.offline && SPEC_TABLE_NAMES.some((table) => this.#owed.get(table)!.size > 0);
    if (owesSpecs || hasChanges(state, SPEC_TABLE_NAMES)) {
      state.marks.set(MARK.specStamp, nextVersion(specStamp(state), state.nowMs));
    }
    return state;
  }

  #encode(state: State): Entries {
    const entries = new Map<string, string | undefined>();
    for (const [table, owed] of this.#owed) {
      for (const name of [...owed, ...state[table].changes.keys()]) {
        entries.set(`${table}/${name}`, JSON.stringify(state[table].get(name)));
      }
    }
    return entries;
  }

  #apply(state: State): void {
    for (const table of TABLE_NAMES) for (const [name, row] of state[table].changes) this.#put(table, name, row);
  }

  /** Whether the changes were made. */
  async #exchange(changes: Entries): Promise<boolean> {
    const { logger } = this.environment;
    let reply: Exchange;
    try {
      reply = await this.registry.exchange(this.#cursor, changes);
    } catch (err) {
      if (!(err instanceof HoldMQError)) throw err;
      if (this.#loggedFailure !== err.message) logger.warn({ why: err.message }, 'The registry is away');
      [this.failure, this.#loggedFailure] = [err, err.message];
      return false;
    }
    // A full or read-only Redis still answers reads, so only a write shows that it is well.
    if (this.#loggedFailure && reply.accepted && changes.size > 0) {
      logger.info({}, 'The registry is in use');
      this.#loggedFailure = undefined;
    }
    this.failure = undefined;
    this.#catchUp(reply);
    return reply.accepted;
  }

  #catchUp({ epoch, ageMs, cursor, missed, whole }: Exchange): void {
    const { clock, logger } = this.environment;
    const emptied = epoch !== this.#epoch;
    if (emptied && this.isLoaded) logger.warn({}, 'The registry was emptied; putting back what this replica knows');
    if (emptied) this.#graceEndsAtMs = clock.monotonicMs() + TIMING.registryGraceMs - ageMs;
    [this.#epoch, this.#cursor] = [epoch, cursor];
    // Tombstones are collected only once the registry has the specs of every broker. If that has happened since this
    // copy was made, what the copy has and the registry lacks was deleted, and must not be put back.
    const lastCollection = this.read().marks.get(MARK.collection) ?? 0;
    const outdated = Number(missed.get(`marks/${MARK.collection}`) ?? 0) > lastCollection;
    for (const [table, rows] of whole ? this.#rows : []) {
      for (const name of rows.keys()) {
        if (missed.has(`${table}/${name}`)) continue;
        if (emptied && !(outdated && isSpecTable(table))) this.#owed.get(table)!.add(name);
        else if (!this.#owed.get(table)!.has(name)) this.#take(table, name, undefined, outdated);
      }
    }
    for (const [key, json] of missed) {
      const slash = key.indexOf('/');
      const table = key.slice(0, slash) as TableName;
      // A newer replica may have tables that this one does not know.
      if (this.#rows.has(table)) this.#take(table, key.slice(slash + 1), json && JSON.parse(json), outdated);
    }
  }

  #take(table: TableName, name: string, theirs: unknown, outdated: boolean): void {
    const mine = this.#rows.get(table)!.get(name);
    const join = JOINS[table] as Join | undefined;
    const givesWay = outdated && isSpecTable(table) && !this.#owed.get(table)!.has(name);
    const row = join ? join(theirs, givesWay ? undefined : mine) : theirs;
    if (isDeepStrictEqual(row, theirs)) this.#owed.get(table)!.delete(name);
    else this.#owed.get(table)!.add(name);
    if (!isDeepStrictEqual(row, mine)) this.#put(table, name, row);
  }

  #put(table: TableName, name: string, row: unknown): void {
    if (row === undefined) this.#rows.get(table)!.delete(name);
    else this.#rows.get(table)!.set(name, row);
    if (isSpecTable(table)) this.specChanges++;
  }
}
