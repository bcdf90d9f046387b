import { renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createAuthority, issueCertificate, type CertifiedKey } from '../../services/runtime/security/certificates';
import { TestCluster } from './cluster';

export const passwordOf = (user: string) => `${user}-s3cret`;

/** A cluster with TLS and users on every port. Its services sign in as `system`, who has every right. */
export class SecureCluster extends TestCluster {
  #authority!: CertifiedKey;

  /** `users` gives each name's `topics`, `groups` and `cluster` rights. No service is started yet. */
  static async create(users: Record<string, object> = {}) {
    const cluster = new SecureCluster();
    await cluster.replaceAuthority();
    cluster.setUsers(users);
    cluster.signIn = cluster.as('system');
    return cluster;
  }

  /** The library's options for signing in as that user. */
  as = (user: string) => ({ user, password: passwordOf(user), tlsCa: this.#path('ca.crt') });

  setUsers(users: Record<string, object>) {
    const all = Object.entries({ system: { cluster: ['admin', 'broker', 'metrics'] }, ...users });
    this.write(
      'users.yaml',
      JSON.stringify({ users: all.map(([name, rights]) => ({ name, password: passwordOf(name), ...rights })) }),
    );
  }

  /** Writes a new authority, and a server certificate that it signed. */
  async replaceAuthority(hosts = [this.host]) {
    this.#authority = await createAuthority('test authority', Date.now());
    const { cert, key } = await issueCertificate(this.#authority, hosts, Date.now());
    this.write('ca.crt', this.#authority.cert);
    this.write('tls.crt', cert);
    this.write('tls.key', key);
  }

  /** Replaces a file at one stroke, as Kubernetes does. */
  write(name: string, text: string) {
    writeFileSync(this.#path('next'), text);
    renameSync(this.#path('next'), this.#path(name));
  }

  protected override spawnOptions = () => ({
    trust: this.#authority.cert,
    env: {
      HOLDMQ_TLS_CERT: this.#path('tls.crt'),
      HOLDMQ_TLS_KEY: this.#path('tls.key'),
      HOLDMQ_TLS_CA: this.#path('ca.crt'),
      HOLDMQ_USERS: this.#path('users.yaml'),
      HOLDMQ_USER: 'system',
      HOLDMQ_PASSWORD: passwordOf('system'),
    },
  });

  #path = (name: string) => join(this.directory, name);
}
