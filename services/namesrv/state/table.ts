import { isDeepStrictEqual } from 'node:util';

/** Rows by name, with changes laid over rows that stay untouched until the changes are accepted. */
export class Table<Row> {
  /** Undefined stands for a removal. */
  readonly changes = new Map<string, Row | undefined>();

  constructor(private readonly rows: ReadonlyMap<string, Row>) {}

  get(name: string): Row | undefined {
    return this.changes.has(name) ? this.changes.get(name) : this.rows.get(name);
  }

  /** Setting a row to what it was is no change. */
  set(name: string, row: Row | undefined): void {
    if (isDeepStrictEqual(this.rows.get(name), row)) this.changes.delete(name);
    else this.changes.set(name, row);
  }

  delete(name: string): void {
    this.set(name, undefined);
  }

  entries(): [string, Row][] {
    const kept = [...this.rows].filter(([name]) => !this.changes.has(name));
    return kept.concat([...this.changes].filter((change): change is [string, Row] => change[1] !== undefined));
  }

  /** Without `passes`, all rows. */
  values(passes: (row: Row) => boolean = () => true): Row[] {
    const found: Row[] = [];
    this.rows.forEach((row, name) => passes(row) && !this.changes.has(name) && found.push(row));
    this.changes.forEach((row) => row !== undefined && passes(row) && found.push(row));
    return found;
  }
}
