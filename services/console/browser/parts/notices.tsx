import type { ComponentChildren, VNode } from 'preact';
import type { Unreachable } from '../../../client/admin/admin-link';
import type { ErrorFields } from '../../../protocol/errors';
import { call } from '../api';
import { useQuery } from '../requests';
import { linkTo } from '../route';

const FINDINGS_PERIOD_MS = 10_000;

export const Failure = ({ error }: { readonly error?: ErrorFields }): VNode => (
  <>
    {error && (
      <p class="notice bad" role="alert">
        <strong>{error.problem}</strong> {error.remedy}
      </p>
    )}
  </>
);

export const Success = ({ children }: { readonly children: ComponentChildren }): VNode => (
  <p class="notice good" role="status">
    {children}
  </p>
);

/** The brokers whose share is missing from what is shown. */
export const Gaps = ({ unreachable = [] }: { readonly unreachable?: readonly Unreachable[] }): VNode => (
  <>
    {unreachable.map(({ problem }) => (
      <p class="notice warn">
        <strong>{problem}</strong> Its share is missing here.
      </p>
    ))}
  </>
);

/** What `holdmq doctor` finds. */
export function Findings({ group }: { readonly group?: string }): VNode {
  const { data = [], error } = useQuery(`findings ${group}`, () => call('findings', { group }), FINDINGS_PERIOD_MS);
  if (data.length === 0) return <Failure error={error} />;
  return (
    <ul class="card findings" aria-label="Needs attention">
      {data.map(({ cause, problem, remedy, group: concerned }) => (
        <li>
          <span class="pill warn">{cause.replaceAll('-', ' ')}</span>
          <p>
            {problem} <span class="muted">{remedy}</span>
          </p>
          {concerned && (cause === 'dead-letters' || concerned !== group) && (
            <a href={linkTo(cause === 'dead-letters' ? cause : 'groups', { group: concerned })}>Open</a>
          )}
        </li>
      ))}
    </ul>
  );
}
