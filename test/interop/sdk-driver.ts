import { spawn, type ChildProcessWithoutNullStreams } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { createInterface } from 'node:readline';

/** Where prepare.mjs leaves what it builds. */
export const BUILT = join(__dirname, '../../.cache/interop');
/** For programs that live for seconds. */
export const QUICK_JVM = ['-XX:TieredStopAtLevel=1', '-XX:+UseSerialGC'];

export const LANGUAGES = ['java', 'go', 'python', 'node'] as const;
export type Language = (typeof LANGUAGES)[number];

const commandOf = (language: Language, home: string) =>
  ({
    java: ['java', ...QUICK_JVM, `-Duser.home=${home}`, '-cp', `${BUILT}/java:${BUILT}/java/*`, 'Driver'],
    go: [`${BUILT}/go/driver`],
    python: [`${BUILT}/python/bin/python`, join(__dirname, 'drivers/python/driver.py')],
    node: [process.execPath, join(__dirname, 'drivers/node/driver.mjs')],
  })[language];

export interface ClientOptions {
  endpoint: string;
  topic: string;
  namespace?: string;
  user?: string;
  password?: string;
  /** For the SDKs whose default is plaintext. */
  tls?: boolean;
  /** For each request. The SDKs' own default of 3 is too short for a busy test machine. */
  timeoutSeconds?: number;
}

export type ConsumerOptions = ClientOptions & { group: string; tags?: string; sql?: string };

export interface Outgoing {
  body: string | Buffer;
  tag?: string;
  keys?: string[];
  properties?: Record<string, string>;
  orderKey?: string;
  deliverAtMs?: number;
  transactional?: boolean;
  priority?: number;
  liteTopic?: string;
}

/** Languages differ in how they write "none", and Python keeps keys in a set. */
const read = (message) => ({
  messageId: message.messageId as string,
  topic: message.topic as string,
  body: Buffer.from(message.body ?? '', 'base64'),
  text: Buffer.from(message.body ?? '', 'base64').toString(),
  tag: (message.tag ?? '') as string,
  keys: [...(message.keys ?? [])].sort() as string[],
  properties: { ...message.properties } as Record<string, string>,
  orderKey: (message.orderKey ?? '') as string,
  attempt: message.attempt as number,
  ref: message.ref as string,
  receivedAtMs: Date.now(),
});

export type Incoming = ReturnType<typeof read>;
type Callback<Verdict> = (message: Incoming) => Verdict | Promise<Verdict>;

/**
 * An official SDK, unchanged, in a process of its own, so that each scenario is written once for all of them.
 * Lines of JSON go both ways. The driver runs each `{ id, operation, ... }` concurrently, and replies `{ id, result }`
 * or `{ id, error }`. A listener or transaction checker asks `{ question, client, message }`, and waits for `answer`.
 */
export class SdkDriver {
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #replies = new Map<number, (reply: { result?: unknown; error?: string }) => void>();
  readonly #callbacks = new Map<string, Callback<string>>();
  readonly #ended: Promise<unknown>;
  #death: string | undefined;
  #serial = 0;

  /** The SDKs write their logs under `home`. */
  constructor(
    readonly language: Language,
    home: string,
    env: Record<string, string> = {},
  ) {
    const [program, ...args] = commandOf(language, home);
    this.#child = spawn(program, args, { env: { ...process.env, HOME: home, ...env } });
    let complaints = '';
    this.#child.stderr.on('data', (chunk) => (complaints += chunk));
    this.#child.stdin.on('error', (error) => (complaints += error.message));
    createInterface({ input: this.#child.stdout }).on('line', (line) => {
      if (line.startsWith('{')) this.#hear(JSON.parse(line));
      else complaints += line;
    });
    this.#ended = once(this.#child, 'close').then(() => {
      this.#death = `The ${language} driver ended. ${complaints.slice(-4000)}`;
      for (const reply of this.#replies.values()) reply({ error: this.#death });
    });
  }

  async producer(options: ClientOptions, check: Callback<'COMMIT' | 'ROLLBACK' | 'UNKNOWN'> = () => 'UNKNOWN') {
    const { call, close } = await this.#open('producer', options, check);
    const { topic } = options;
    return {
      send: (message: Outgoing) =>
        call<{ messageId: string; recallHandle: string }>('send', {
          topic,
          ...message,
          body: Buffer.from(message.body).toString('base64'),
        }),
      commit: (messageId: string) => call('commit', { messageId }),
      rollback: (messageId: string) => call('rollback', { messageId }),
      recall: (handle: string) => call<string>('recall', { topic, handle }),
      close,
    };
  }

  async simpleConsumer(options: ConsumerOptions & { waitSeconds?: number }) {
    const { call, close } = await this.#open('simple', { waitSeconds: 1, ...options });
    const receive = async (max = 32, invisibleSeconds = 100) =>
      (await call<unknown[]>('receive', { max, invisibleSeconds })).map(read);
    return {
      receive,
      /** Polls until it has exactly this many. */
      async take(count: number, invisibleSeconds?: number) {
        const taken: Incoming[] = [];
        while (taken.length < count) taken.push(...(await receive(count - taken.length, invisibleSeconds)));
        return taken;
      },
      ack: ({ ref }: Incoming) => call('ack', { ref }),
      changeInvisible: ({ ref }: Incoming, invisibleSeconds: number) => call('change', { ref, invisibleSeconds }),
      close,
    };
  }

  /** `seen` lists the listener's calls as they start. */
  async pushConsumer(options: ConsumerOptions, listener: Callback<'SUCCESS' | 'FAILURE'> = () => 'SUCCESS') {
    const seen: Incoming[] = [];
    const { close } = await this.#open('push', options, (message) => (seen.push(message), listener(message)));
    return { seen, close };
  }

  async kill() {
    this.#child.kill('SIGKILL');
    await this.#ended;
  }

  async #open(kind: string, options: object, callback?: Callback<string>) {
    const client = `client-${++this.#serial}`;
    if (callback) this.#callbacks.set(client, callback);
    const call = <Result>(operation: string, fields = {}) => this.#call<Result>({ operation, client, ...fields });
    await call('open', { kind, timeoutSeconds: 20, ...options });
    return { call, close: () => call('close') };
  }

  #call<Result>(command: object) {
    return new Promise<Result>((resolve, reject) => {
      if (this.#death) return reject(new Error(this.#death));
      const id = ++this.#serial;
      this.#replies.set(id, ({ result, error }) => {
        this.#replies.delete(id);
        if (error === undefined) resolve(result as Result);
        else reject(new Error(error));
      });
      this.#write({ id, ...command });
    });
  }

  async #hear(line) {
    if (line.question === undefined) return this.#replies.get(line.id)?.(line);
    const verdict = await this.#callbacks.get(line.client)!(read(line.message));
    this.#write({ id: 0, operation: 'answer', question: line.question, verdict });
  }

  #write(command: object) {
    this.#child.stdin.write(`${JSON.stringify(command)}\n`);
  }
}
