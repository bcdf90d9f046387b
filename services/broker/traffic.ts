import type { Store } from './store/store';

/** What one group, or all readers that keep none, took from one topic. */
export class ReaderTraffic {
  pulls = 0;
  emptyPulls = 0;
  messages = 0;
  bytes = 0;
  retries = 0;
  deadLetters = 0;
}

export class TopicTraffic {
  messages = 0;
  bytes = 0;
  rejected = 0;
  /** By group name, which is empty for readers that keep none. */
  readonly readers = new Map<string, ReaderTraffic>();
}

/** Counts since the broker started. They are plain numbers, so that the hot path only adds. */
export class Traffic {
  readonly topics = new Map<string, TopicTraffic>();

  ofTopic(topic: string): TopicTraffic {
    let traffic = this.topics.get(topic);
    if (!traffic) this.topics.set(topic, (traffic = new TopicTraffic()));
    return traffic;
  }

  ofReader(topic: string, group: string): ReaderTraffic {
    const { readers } = this.ofTopic(topic);
    let traffic = readers.get(group);
    if (!traffic) readers.set(group, (traffic = new ReaderTraffic()));
    return traffic;
  }

  forgetDeleted(specs: Store['specs']): void {
    for (const [topic, { readers }] of this.topics) {
      if (!specs.topic(topic)) this.topics.delete(topic);
      for (const group of readers.keys()) if (group !== '' && !specs.group(group)) readers.delete(group);
    }
  }
}
