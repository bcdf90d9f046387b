import type { ComponentChildren, VNode } from 'preact';
import type { Live } from '../history';
import type { Route } from '../route';

export interface PageProps {
  readonly live: Live;
  readonly params: Route['params'];
}

interface Titled {
  readonly title: string;
  readonly note?: ComponentChildren;
  readonly actions?: ComponentChildren;
  readonly children?: ComponentChildren;
}

export const PageHeader = ({ title, note, actions }: Titled): VNode => (
  <header class="page-header">
    <div>
      <h1>{title}</h1>
      {note && <p>{note}</p>}
    </div>
    <div class="actions">{actions}</div>
  </header>
);

export const Card = ({ title, note, actions, children }: Titled): VNode => (
  <section class="card" aria-label={title}>
    <header>
      <h2>{title}</h2>
      <span class="muted">{note}</span>
      <div class="actions">{actions}</div>
    </header>
    {children}
  </section>
);

interface StatProps {
  readonly label: string;
  readonly value: string;
  readonly unit?: string;
  readonly alarming?: boolean;
}

export const Stat = ({ label, value, unit, alarming }: StatProps): VNode => (
  <div class="card stat" role="group" aria-label={label}>
    <span class="muted">{label}</span>
    <p>
      <strong class={alarming ? 'bad' : undefined}>{value}</strong> <span class="muted">{unit}</span>
    </p>
  </div>
);

/** Labels and values. A value that is empty is left out. */
export const Facts = ({ pairs }: { readonly pairs: readonly (readonly [string, ComponentChildren])[] }): VNode => (
  <dl class="facts">
    {pairs
      .filter(([, value]) => Boolean(value))
      .map(([label, value]) => (
        <>
          <dt>{label}</dt>
          <dd>{value}</dd>
        </>
      ))}
  </dl>
);
