import { HoldMQError, quote } from '../../protocol/errors';
import { LIMITS } from '../../protocol/limits';
import { BROKER_ADMIN_SERVICE, BROKER_SERVICE } from '../../protocol/services';
import { parseTime } from '../cluster/start-position';
import { integerOption, invalidOption } from '../options';
import { refuseUnknownOptions } from '../unknown-names';
import { inParallel, requireAll, unless, type AdminLink, type Gathered } from './admin-link';
import { newestFirst, readFirst, readNewest } from './queue-reader';
import { parsePlace, storedMessage, type StoredMessage } from './stored-message';

export interface MessageList extends Gathered {
  readonly messages: StoredMessage[];
}

export interface SearchResult extends MessageList {
  /** More messages match than are listed: `limit` was reached, or one broker's matches in a topic passed 3 MiB. */
  readonly truncated: boolean;
}

export interface MessageQuery {
  /** By default, all the topics that the user may read. */
  readonly topic?: string;
  /** Give this or `key`. */
  readonly messageId?: string;
  /** One of the message's keys, or its order key. */
  readonly key?: string;
  /** Default 20, at most 1,000. */
  readonly limit?: number;
}

export interface BrowseOptions {
  /** Default 20, at most 1,000. */
  readonly limit?: number;
  /** Only messages stored before this time. */
  readonly before?: Date | string;
}

export const listLimit = (limit: unknown): number =>
  integerOption('limit', limit, { fallback: 20, max: LIMITS.listedMessages });

/** Reads messages without touching any group. */
export class MessageAdmin {
  constructor(private readonly link: AdminLink) {}

  /** Searches the brokers' indexes. Newest first, each with its fate in every group. */
  async find(query: MessageQuery): Promise<SearchResult> {
    refuseUnknownOptions('messages.find', query, ['key', 'messageId', 'topic', 'limit']);
    const { topic: only, messageId, key, limit } = query;
    const maxMessages = listLimit(limit);
    if (!messageId === !key) {
      throw new HoldMQError('INVALID_ARGUMENT', 'A search needs a message id or a key.', 'Give one of the two.');
    }
    const catalogue = await this.link.catalogue();
    const names =
      only === undefined ? catalogue.topics.map(({ name }) => name) : [(await this.link.requireTopic(only)).name];
    const search = async (broker: string, topic: string): Promise<Omit<SearchResult, 'unreachable'>> => {
      const asked = this.link.broker(broker, BROKER_ADMIN_SERVICE.FindMessages, { topic, messageId, key, maxMessages });
      const reply = await unless(only === undefined ? ['PERMISSION_DENIED', 'TOPIC_DISABLED'] : [], asked);
      const messages = reply?.messages.map((found) => storedMessage(topic, broker, found)) ?? [];
      return { messages, truncated: reply?.truncated ?? false };
    };
    const { answers, unreachable } = await this.link.askBrokers(
      (broker) => inParallel(names, (topic) => search(broker, topic)),
      catalogue,
    );
    const replies = answers.flatMap(({ answer }) => answer);
    const messages = replies.flatMap((reply) => reply.messages).sort(newestFirst);
    const truncated = messages.length > maxMessages || replies.some((reply) => reply.truncated);
    return { messages: messages.slice(0, maxMessages), truncated, unreachable };
  }

  /**
   * The message with this id, or at this place (`TOPIC/BROKER/QUEUE/OFFSET`). A send that failed over may have been
   * stored twice. Throws `MESSAGE_NOT_FOUND` only if every broker answered.
   */
  async get(idOrPlace: string, topic?: string): Promise<SearchResult> {
    const place = parsePlace(idOrPlace);
    let messageId: string | undefined = idOrPlace;
    if (place) {
      await Promise.all([this.link.requireTopic(place.topic), this.link.requireBroker(place.broker)]);
      const [message] = await readFirst(this.link, { ...place, start: place.offset, end: place.offset + 1 }, 1);
      messageId = message?.messageId;
    }
    if (messageId !== undefined) {
      const found = await this.find({ topic: place?.topic ?? topic, messageId });
      if (found.messages.length > 0) return found;
      requireAll(found, 'The message may be there.');
    }
    const problem = `There is no message ${quote(idOrPlace)}${topic ? ` in topic ${quote(topic)}` : ''}.`;
    throw new HoldMQError('MESSAGE_NOT_FOUND', problem, 'Check the id. Retention may also have deleted it.');
  }

  /** A topic's newest messages, newest first, each with the first 16 KiB of its body. */
  async browse(topic: string, options: BrowseOptions = {}): Promise<MessageList> {
    refuseUnknownOptions('messages.browse', options, ['limit', 'before']);
    const limit = listLimit(options.limit);
    const before = parseTime(options.before, this.link.clock.nowMs());
    if (options.before !== undefined && !before) {
      throw invalidOption('before', options.before, 'Give a time such as 2026-01-31T09:00:00Z or "15m ago".');
    }
    await this.link.requireTopic(topic);
    const { answers, unreachable } = await this.link.askBrokers(async (broker) => {
      const request = { topic, atMs: before && Math.max(0, before.getTime()) };
      const { queues } = await this.link.broker(broker, BROKER_SERVICE.GetOffsets, request);
      const stretches = queues.map(({ queueId, minOffset, maxOffset, offsetAt }) => {
        return { topic, broker, queueId, start: minOffset, end: before ? offsetAt : maxOffset };
      });
      return readNewest(this.link, stretches, limit);
    });
    const messages = answers.flatMap(({ answer }) => answer);
    return { messages: messages.sort(newestFirst).slice(0, limit), unreachable };
  }
}
