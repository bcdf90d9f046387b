import { nodeDriver, type System } from '../system';
import { freePort, startPeer } from './peer-process';

export const redis = (appendfsync: 'always' | 'everysec'): System => ({
  supports: ({ keys, tls }) => keys === 0 && !tls,
  async start(_, env) {
    const port = await freePort();
    // Snapshots and rewrites of the log would only slow it down.
    const settings = {
      bind: '127.0.0.1',
      port,
      appendonly: 'yes',
      appendfsync,
      save: '',
      'auto-aof-rewrite-percentage': 0,
    };
    const args = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, String(value)]);
    const { pid, stop } = await startPeer(() => ['redis-server', ...args], /Ready to accept connections/, env);
    return { pids: [pid], endpoint: { url: `redis://127.0.0.1:${port}` }, driver: nodeDriver('redis'), stop };
  },
});
