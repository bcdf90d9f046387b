import { isDeepStrictEqual } from 'node:util';
import type { ServerStream } from '../../runtime/rpc/handlers';

export type Watcher<Frame> = Pick<ServerStream<Frame>, 'send' | 'congested' | 'end'>;

interface Subject<Frame> {
  frame?: Frame;
  /** With the frame that each was last sent. */
  readonly watchers: Map<Watcher<Frame>, Frame | undefined>;
}

/** Tells those who watch a topic or a group of each change. A slow one skips to the newest frame: nothing queues up. */
export class Feed<Frame> {
  readonly #subjects = new Map<string, Subject<Frame>>();
  readonly #names = new Map<Watcher<Frame>, string>();

  get size(): number {
    return this.#names.size;
  }

  /** The watcher hears from the next `publish` on. */
  add(name: string, watcher: Watcher<Frame>): void {
    const subject: Subject<Frame> = this.#subjects.get(name) ?? { watchers: new Map() };
    subject.watchers.set(watcher, undefined);
    this.#subjects.set(name, subject);
    this.#names.set(watcher, name);
  }

  remove(watcher: Watcher<Frame>): void {
    const name = this.#names.get(watcher);
    if (name === undefined) return;
    const { watchers } = this.#subjects.get(name)!;
    watchers.delete(watcher);
    this.#names.delete(watcher);
    if (watchers.size === 0) this.#subjects.delete(name);
  }

  /** An error thrown by `frameOf` ends the streams that watch that name. */
  publish(frameOf: (name: string) => Frame | undefined): void {
    for (const [name, subject] of this.#subjects) {
      try {
        const frame = frameOf(name);
        if (!isDeepStrictEqual(frame, subject.frame)) subject.frame = frame;
      } catch (error) {
        for (const watcher of subject.watchers.keys()) watcher.end(error);
        continue;
      }
      for (const [watcher, sent] of subject.watchers) {
        if (subject.frame === undefined || sent === subject.frame || watcher.congested) continue;
        watcher.send(subject.frame);
        subject.watchers.set(watcher, subject.frame);
      }
    }
  }
}
