import 'uplot/dist/uPlot.min.css';
import './styles/base.css';
import './styles/layout.css';
import './styles/parts.css';
import { render, type VNode } from 'preact';
import { call } from './api';
import { SignInPage } from './pages/sign-in';
import { Failure } from './parts/notices';
import { useQuery } from './requests';
import { Shell } from './shell';
import { restoreTheme } from './theme';

function App(): VNode {
  const { data, error } = useQuery('user', () => call('whoAmI', {}));
  if (data) return <Shell user={data.user} />;
  return error?.code === 'UNAUTHENTICATED' ? <SignInPage /> : <Failure error={error} />;
}

restoreTheme();
render(<App />, document.body);
