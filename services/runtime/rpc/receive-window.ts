import type { Http2Server } from 'node:http2';
import type { Server } from '@grpc/grpc-js';
import { MIB } from '../../protocol/limits';

/** With HTTP/2's own 64 KiB, a sender would stop for a round trip after every few dozen messages. */
export const RECEIVE_WINDOW_BYTES = 4 * MIB;

/** grpc-js has this option only for clients, so this reaches into its server. A test says if that stops working. */
export function widenReceiveWindow(server: Server): void {
  const { http2Servers } = server as unknown as { http2Servers: Map<Http2Server, unknown> };
  for (const http2 of http2Servers.keys()) {
    http2.updateSettings({ initialWindowSize: RECEIVE_WINDOW_BYTES });
    http2.on('session', (session) => session.setLocalWindowSize(RECEIVE_WINDOW_BYTES));
  }
}
