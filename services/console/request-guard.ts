import { isIP } from 'node:net';
import type { MiddlewareHandler } from 'hono';
import { HoldMQError, quote } from '../protocol/errors';

// A browser carries requests from every website to wherever it can reach, loopback included. These two guards keep
// other websites out whether or not anybody has to sign in.

export interface HostRule {
  readonly allowedHosts: readonly string[];
  readonly hasTls: boolean;
}

function parseUrl(text: string): URL | undefined {
  return URL.canParse(text) ? new URL(text) : undefined;
}

/**
 * Against DNS rebinding, where a website points its own name at this port and so becomes the same origin. An IP
 * address cannot be pointed elsewhere, and under TLS the browser has checked the name against the certificate.
 */
export const knownHostsOnly =
  ({ allowedHosts, hasTls }: HostRule): MiddlewareHandler =>
  (context, next) => {
    const host = parseUrl(`http://${context.req.header('host')}`)?.hostname.replace(/^\[|\]$/g, '') ?? '';
    if (hasTls || host === 'localhost' || isIP(host) !== 0 || allowedHosts.includes(host)) return next();
    const remedy = 'Open it by its IP address or as localhost, or start it with that name as --allow-host.';
    throw new HoldMQError('PERMISSION_DENIED', `The console does not answer to the name ${quote(host)}.`, remedy);
  };

/**
 * Against cross-site requests. Another origin can send JSON only after a preflight, which is never granted, and
 * browsers say where a request comes from. `Sec-Fetch-Site` also holds behind a proxy, but needs HTTPS or loopback.
 */
export const ownPagesOnly: MiddlewareHandler = ({ req }, next) => {
  const [site, origin] = [req.header('sec-fetch-site'), req.header('origin')];
  const isOwn = site ? site === 'same-origin' : origin === undefined || parseUrl(origin)?.host === req.header('host');
  if (isOwn && /^application\/json\s*(;|$)/i.test(req.header('content-type') ?? '')) return next();
  const remedy = 'For scripts, use the holdmq command with --json.';
  throw new HoldMQError('PERMISSION_DENIED', "Only the console's own pages may call it.", remedy);
};
