import type { VNode } from 'preact';
import { useRef } from 'preact/hooks';
import { call, signOut } from './api';
import { number, total } from './format';
import { advance, type Live } from './history';
import { DeadLettersPage } from './pages/dead-letters';
import { GroupsPage } from './pages/groups';
import { MessagesPage } from './pages/messages';
import { OverviewPage } from './pages/overview';
import { SendPage } from './pages/send';
import { TopicsPage } from './pages/topics';
import { Icon } from './parts/icon';
import { Failure, Gaps } from './parts/notices';
import type { PageProps } from './parts/page';
import { LIVE_PERIOD_MS, useQuery } from './requests';
import { linkTo, useRoute } from './route';
import { switchTheme } from './theme';

const PAGES = [
  { name: 'overview', title: 'Overview', Page: OverviewPage },
  { name: 'topics', title: 'Topics', Page: TopicsPage },
  { name: 'groups', title: 'Groups', Page: GroupsPage },
  { name: 'messages', title: 'Messages', Page: MessagesPage },
  { name: 'dead-letters', title: 'Dead letters', Page: DeadLettersPage },
  { name: 'send', title: 'Send', Page: SendPage },
] as const satisfies { name: string; title: string; Page: (props: PageProps) => VNode }[];

export function Shell({ user }: { readonly user: string | null }): VNode {
  const { page, params } = useRoute();
  const seen = useRef<Live | undefined>(undefined);
  const poll = async (): Promise<Live> =>
    (seen.current = advance(seen.current, await call('overview', {}), Date.now()));
  const { data: live, error } = useQuery('overview', poll, LIVE_PERIOD_MS);
  const current = PAGES.find(({ name }) => name === page) ?? PAGES[0];
  const deadLetters = total(live?.groups.map((group) => group.deadLetters) ?? []);
  return (
    <div class="shell">
      <aside class="sidebar">
        <a class="brand" href={linkTo('overview')}>
          <img src="icon.svg" alt="" /> HoldMQ
        </a>
        <nav>
          {PAGES.map(({ name, title }) => (
            <a href={linkTo(name)} aria-current={name === current.name ? 'page' : undefined}>
              <Icon name={name} /> {title}
              {name === 'dead-letters' && deadLetters !== 0 && <span class="pill bad">{number(deadLetters)}</span>}
            </a>
          ))}
        </nav>
        <footer>
          <span class={`status ${error ? 'bad' : 'good'}`}>{error ? 'Not live' : 'Live'}</span>
          <button class="quiet" title="Switch between light and dark" onClick={switchTheme}>
            <Icon name="theme" />
          </button>
          {user !== null && (
            <button class="quiet user" title="Sign out" onClick={() => void signOut()}>
              <span>{user}</span> <Icon name="sign-out" />
            </button>
          )}
        </footer>
      </aside>
      <main class={error && 'stale'}>
        <Failure error={error} />
        <Gaps unreachable={live?.unreachable} />
        {live?.provisional && (
          <p class="notice warn">
            <strong>namesrv has not heard from every broker.</strong> Topics and groups may be missing here.
          </p>
        )}
        {live && <current.Page live={live} params={params} />}
      </main>
    </div>
  );
}
