import type { ComponentChildren, VNode } from 'preact';
import { useState } from 'preact/hooks';
import { number } from '../format';

/** A topic can have thousands of queues, and the page draws itself again every few seconds. */
const ROWS_AT_FIRST = 200;

export interface Column<Row> {
  readonly title: string;
  readonly cell: (row: Row) => ComponentChildren;
  /** `amount` is set right; `text` is a user's, and is cut to the room that is left. */
  readonly kind?: 'amount' | 'text' | 'text mono';
}

interface TableProps<Row> {
  readonly rows: readonly Row[];
  readonly columns: readonly Column<Row>[];
  readonly whenEmpty: ComponentChildren;
}

export function Table<Row>({ rows, columns, whenEmpty }: TableProps<Row>): VNode {
  const [shown, setShown] = useState(ROWS_AT_FIRST);
  if (rows.length === 0) return <p class="empty">{whenEmpty}</p>;
  return (
    <div class="table">
      <table>
        <thead>
          <tr>
            {columns.map(({ title, kind }) => (
              <th class={kind === 'amount' ? kind : undefined}>{title}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, shown).map((row) => (
            <tr>
              {columns.map(({ cell, kind }) => (
                <td class={kind}>{cell(row)}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > shown && (
        <button class="quiet more" onClick={() => setShown(Infinity)}>
          Show all {number(rows.length)}
        </button>
      )}
    </div>
  );
}
