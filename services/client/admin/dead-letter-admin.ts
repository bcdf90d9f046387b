import { HoldMQError, quote } from '../../protocol/errors';
import { deadLetterTopic } from '../../protocol/names';
import { BROKER_ADMIN_SERVICE } from '../../protocol/services';
import { sum, unless, type AdminLink, type Gathered } from './admin-link';
import { listLimit, type MessageAdmin, type MessageList } from './message-admin';
import { newestFirst, readFirst } from './queue-reader';
import { parsePlace, type MessagePlace } from './stored-message';

export interface DeadLetterList extends MessageList {
  /** How many the brokers that answered hold. */
  readonly total: number;
}

export interface ResolveOptions {
  /** Only these messages. Leave it out for all; an empty list means none. */
  readonly messageIds?: readonly string[];
  /** Called with the number done so far. */
  readonly onProgress?: (resolved: number) => void;
}

export interface Resolved extends Gathered {
  readonly resolved: number;
}

export class DeadLetterAdmin {
  constructor(
    private readonly link: AdminLink,
    private readonly messages: MessageAdmin,
  ) {}

  /** A group's oldest dead letters, each with the first 16 KiB of its body. `limit` is 20 by default. */
  async list(group: string, options: { readonly limit?: number } = {}): Promise<DeadLetterList> {
    const limit = listLimit(options.limit);
    await this.link.requireGroup(group);
    const { answers, unreachable } = await this.link.askBrokers(async (broker) => {
      const { deadLetters } = await this.link.broker(broker, BROKER_ADMIN_SERVICE.GetProgress, { group });
      const whole = { topic: deadLetterTopic(group), broker, queueId: 0, start: 0, end: Infinity };
      return { deadLetters, messages: await readFirst(this.link, whole, Math.min(limit, deadLetters)) };
    });
    const messages = answers.flatMap(({ answer }) => answer.messages).sort((a, b) => newestFirst(b, a));
    return { total: sum(answers, ({ answer }) => answer.deadLetters), messages: messages.slice(0, limit), unreachable };
  }

  /** Delivers them again, from attempt 1, to this group alone. One that fails again is not taken twice. */
  redrive(group: string, options: ResolveOptions = {}): Promise<Resolved> {
    return this.#resolve(group, true, options);
  }

  purge(group: string, options: ResolveOptions = {}): Promise<Resolved> {
    return this.#resolve(group, false, options);
  }

  /**
   * Makes a dead letter of a message that the group has not acknowledged, so that those behind it go on.
   * It takes a message id or `TOPIC/BROKER/QUEUE/OFFSET`, and returns the places that it was taken from.
   */
  async add(group: string, idOrPlace: string, topic?: string): Promise<MessagePlace[]> {
    const given = parsePlace(idOrPlace);
    await Promise.all([this.link.requireGroup(group), given && this.link.requireBroker(given.broker)]);
    const places = given ? [given] : await this.#unsettledPlaces(group, idOrPlace, topic);
    for (const { broker, ...place } of places) {
      const asked = this.link.broker(broker, BROKER_ADMIN_SERVICE.DeadLetterMessage, { group, ...place });
      // The search found it unsettled, so if its queue is done with it, it has gone on to a retry.
      if (await unless(given ? [] : ['MESSAGE_NOT_FOUND'], asked)) continue;
      const problem = `Message ${quote(idOrPlace)} has left its queue to be retried, so it holds nothing back.`;
      throw new HoldMQError('CONFLICT', problem, 'It becomes a dead letter when its attempts run out.');
    }
    return places;
  }

  async #unsettledPlaces(group: string, messageId: string, only?: string): Promise<MessagePlace[]> {
    const { messages } = await this.messages.get(messageId, only);
    const states = messages.map(({ groups }) => groups.find((delivery) => delivery.group === group)?.state);
    const places = messages.flatMap(({ topic, broker, queueId, offset }, index) => {
      const unsettled = ['waiting', 'in-flight', 'retrying'].includes(states[index] ?? '');
      return unsettled && offset !== null ? [{ topic, broker, queueId, offset }] : [];
    });
    if (places.length > 0) return places;
    const problem = `Group ${quote(group)} is not working on message ${quote(messageId)}: it is ${states[0] ?? 'not in a topic of the group'}.`;
    throw new HoldMQError('CONFLICT', problem, 'Only one that is waiting, in flight or retrying can be set aside.');
  }

  async #resolve(group: string, redrive: boolean, { messageIds, onProgress }: ResolveOptions): Promise<Resolved> {
    await this.link.requireGroup(group);
    let resolved = 0;
    // On the wire an empty list means all.
    if (messageIds?.length === 0) return { resolved, unreachable: [] };
    const request = { group, redrive, messageIds: [messageIds ?? []].flat() };
    const { unreachable } = await this.link.askBrokers(async (broker) => {
      for (let step = { more: true, beforeOffset: 0, nextOffset: 0, resolved: 0 }; step.more;) {
        const { beforeOffset, nextOffset: fromOffset } = step;
        step = await this.link.broker(broker, BROKER_ADMIN_SERVICE.ResolveDeadLetters, {
          ...request,
          beforeOffset,
          fromOffset,
        });
        resolved += step.resolved;
        onProgress?.(resolved);
      }
    });
    return { resolved, unreachable };
  }
}
