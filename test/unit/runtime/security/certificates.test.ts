import { createPrivateKey, X509Certificate } from 'node:crypto';
import { createAuthority, issueCertificate } from '../../../../services/runtime/security/certificates';

test('a certificate is signed by its authority alone, and is good for its names alone', async () => {
  const [authority, other] = [await createAuthority('ours', Date.now()), await createAuthority('ours', Date.now())];
  const issued = await issueCertificate(authority, ['*.brokers.example.test', '127.0.0.1', '::1'], Date.now());
  const cert = new X509Certificate(issued.cert);
  const signedBy = [authority, other].map((signer) => cert.verify(new X509Certificate(signer.cert).publicKey));
  expect(signedBy).toEqual([true, false]);
  expect([cert.ca, cert.checkPrivateKey(createPrivateKey(issued.key))]).toEqual([false, true]);
  expect([cert.checkHost('b-0.brokers.example.test'), cert.checkIP('127.0.0.1'), cert.checkIP('::1')]).not.toContain(
    undefined,
  );
  expect(cert.checkHost('example.test')).toBeUndefined();
});
