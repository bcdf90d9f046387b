import { runTool } from '../cache';
import { nodeDriver, type System } from '../system';
import { freePort, PeerServers } from './peer-servers';

export const redis = (appendfsync: 'always' | 'everysec'): System => ({
  supports: ({ keys, tls }) => keys === 0 && !tls,
  prepare: () => void runTool('Redis', ['redis-server', '--version']),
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
    const servers = new PeerServers(env);
    await servers.start(['redis-server', ...args], /Ready to accept connections/);
    const { pids, stop } = servers;
    return { pids, endpoint: { url: `redis://127.0.0.1:${port}` }, driver: nodeDriver('redis'), stop };
  },
});
