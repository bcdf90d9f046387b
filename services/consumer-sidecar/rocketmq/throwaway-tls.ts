import { createSecureContext, type SecureContext } from 'node:tls';
import type { Clock } from '../../runtime/clock';

async function makeContext(nowMs: number): Promise<SecureContext> {
  const { createAuthority, issueCertificate } = await import('../../runtime/security/certificates.js');
  const authority = await createAuthority('holdmq sidecar', nowMs);
  return createSecureContext(await issueCertificate(authority, ['localhost'], nowMs));
}

/**
 * The Java and Go SDKs speak TLS by default, and check no certificate. So a sidecar that has none makes one for them.
 * It does so on first use, because the library that makes it is slow to load.
 */
export function throwawayTls(clock: Clock): () => Promise<SecureContext> {
  let context: Promise<SecureContext> | undefined;
  return () => (context ??= makeContext(clock.nowMs()));
}
