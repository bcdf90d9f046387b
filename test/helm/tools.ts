import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';

export const ROOT = join(__dirname, '../..');
export const CHART = join(ROOT, 'helm/holdmq');

// Not KUBECONFIG, which is often set for other work: these tests delete pods and namespaces.
const { TEST_KUBECONFIG } = process.env;
if (!TEST_KUBECONFIG) throw new Error('Set TEST_KUBECONFIG to the kubeconfig of a cluster that the tests may use.');

export function start(tool: 'helm' | 'kubectl', args: string[]) {
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith('HELM_KUBE'));
  return spawn(tool, ['--kubeconfig', TEST_KUBECONFIG, ...args], { env: Object.fromEntries(inherited) });
}

async function run(tool: 'helm' | 'kubectl', args: string[], input?: string) {
  const child = start(tool, args);
  child.stdin.end(input);
  const [out, err, [code]] = await Promise.all([child.stdout.toArray(), child.stderr.toArray(), once(child, 'close')]);
  if (code !== 0) throw new Error(`${tool} ${args.join(' ')} failed:\n${Buffer.concat([...out, ...err])}`);
  return Buffer.concat(out).toString();
}

export const helm = (args: string[], input?: string) => run('helm', args, input);
export const kubectl = (args: string[], input?: string) => run('kubectl', args, input);

export class Namespace {
  constructor(readonly name: string) {}

  kubectl = (args: string[], input?: string) => kubectl(['--namespace', this.name, ...args], input);
  get = async (...args: string[]) => JSON.parse(await this.kubectl(['get', '-o', 'json', ...args]));

  /** It admits only pods that meet the `restricted` level. */
  async create() {
    const metadata = { name: this.name, labels: { 'pod-security.kubernetes.io/enforce': 'restricted' } };
    await kubectl(['create', '-f', '-'], JSON.stringify({ apiVersion: 'v1', kind: 'Namespace', metadata }));
  }

  delete = () => kubectl(['delete', 'namespace', this.name, '--wait=false', '--ignore-not-found']);
}
