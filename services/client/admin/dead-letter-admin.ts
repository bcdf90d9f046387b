import { HoldMQError, quote, type ErrorFields } from '../../protocol/errors';
import type { ResolveDeadLettersResponse } from '../../protocol/generated/wire';
import { deadLetterTopic } from '../../protocol/names';
import { BROKER_ADMIN_SERVICE } from '../../protocol/services';
import { refuseUnknownOptions } from '../unknown-names';
import { requireAll, sum, unless, wholeTotal, type AdminLink, type Gathered } from './admin-link';
import { listLimit, type MessageAdmin, type MessageList } from './message-admin';
import { newestFirst, readFirst } from './queue-reader';
import { parsePlace, type MessagePlace } from './stored-message';
import { count } from './wording';

export interface DeadLetterList extends MessageList {
  /** Null while a broker is unreachable. */
  readonly total: number | null;
  /** How many the brokers that answered hold. */
  readonly knownTotal: number;
}

export interface ResolveOptions {
  /** Only these messages. Leave it out for all; an empty list means none. */
  readonly messageIds?: readonly string[];
  /** Called with the number done so far. */
  readonly onProgress?: (resolved: number) => void;
}

export interface Resolved extends Gathered {
  readonly resolved: number;
  /** Why some that were asked for were not resolved, on the brokers that answered. */
  readonly unresolved: ErrorFields[];
}

/** An error names this many ids at most. */
const IDS_SHOWN = 5;

function whyUnresolved(group: string, steps: readonly ResolveDeadLettersResponse[]): ErrorFields[] {
  const byTopic = new Map<string, number>();
  for (const { topic, count: amount } of steps.flatMap(({ unsubscribed }) => unsubscribed)) {
    byTopic.set(topic, amount + (byTopic.get(topic) ?? 0));
  }
  const reasons = [...byTopic].map(([topic, amount]) => ({
    code: 'CONFLICT',
    problem: `${count(amount, 'dead letter')} cannot be redriven, because group ${quote(group)} no longer reads topic ${quote(topic)}, or that topic was deleted.`,
    remedy: `Purge them or, unless it was deleted, subscribe again: holdmq group subscribe ${group} ${topic} --from latest`,
  }));
  const damaged = sum(steps, (step) => step.damaged);
  if (damaged === 0) return reasons;
  const problem = `${count(damaged, 'dead letter')} cannot be redriven, because of damage on the disk.`;
  return [...reasons, { code: 'STORE_DAMAGED', problem, remedy: 'Send them again from their source, and purge them.' }];
}

/** `steps` has each broker's answer to the same ids. */
function missingEverywhere(group: string, steps: readonly ResolveDeadLettersResponse[]): ErrorFields[] {
  const missing = steps.map(({ missingIds }) => new Set(missingIds));
  const ids = [...(missing[0] ?? [])].filter((id) => missing.every((own) => own.has(id)));
  if (ids.length === 0) return [];
  const others = ids.length > IDS_SHOWN ? ` and ${ids.length - IDS_SHOWN} more` : '';
  const problem = `Group ${quote(group)} has no dead letter with the id ${ids.slice(0, IDS_SHOWN).map(quote).join(', ')}${others}.`;
  return [{ code: 'MESSAGE_NOT_FOUND', problem, remedy: `See: holdmq dlq list ${group}` }];
}

export class DeadLetterAdmin {
  constructor(
    private readonly link: AdminLink,
    private readonly messages: MessageAdmin,
  ) {}

  /** A group's oldest dead letters, each with the first 16 KiB of its body. `limit` is 20 by default. */
  async list(group: string, options: { readonly limit?: number } = {}): Promise<DeadLetterList> {
    refuseUnknownOptions('deadLetters.list', options, ['limit']);
    const limit = listLimit(options.limit);
    const { version: minVersion } = (await this.link.requireGroup(group)).group;
    const { answers, unreachable } = await this.link.askBrokers(async (broker) => {
      const { deadLetters } = await this.link.broker(broker, BROKER_ADMIN_SERVICE.GetProgress, { group, minVersion });
      const whole = { topic: deadLetterTopic(group), broker, queueId: 0, start: 0, end: Infinity };
      return { deadLetters, messages: await readFirst(this.link, whole, Math.min(limit, deadLetters)) };
    });
    const messages = answers.flatMap(({ answer }) => answer.messages).sort((a, b) => newestFirst(b, a));
    const knownTotal = sum(answers, ({ answer }) => answer.deadLetters);
    return {
      total: wholeTotal({ unreachable }, knownTotal),
      knownTotal,
      messages: messages.slice(0, limit),
      unreachable,
    };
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
    const found = await this.messages.get(messageId, only);
    const { messages } = found;
    const states = messages.map(({ groups }) => groups.find((delivery) => delivery.group === group)?.state);
    const places = messages.flatMap(({ topic, broker, queueId, offset }, index) => {
      const unsettled = ['waiting', 'in-flight', 'retrying'].includes(states[index] ?? '');
      return unsettled && offset !== null ? [{ topic, broker, queueId, offset }] : [];
    });
    if (places.length > 0) return places;
    requireAll(found, 'Another message with that id may be there.');
    const problem = `Group ${quote(group)} is not working on message ${quote(messageId)}: it is ${states[0] ?? 'not in a topic of the group'}.`;
    throw new HoldMQError('CONFLICT', problem, 'Only one that is waiting, in flight or retrying can be set aside.');
  }

  async #resolve(group: string, redrive: boolean, options: ResolveOptions): Promise<Resolved> {
    refuseUnknownOptions(redrive ? 'deadLetters.redrive' : 'deadLetters.purge', options, ['messageIds', 'onProgress']);
    const { messageIds, onProgress } = options;
    await this.link.requireGroup(group);
    let resolved = 0;
    // On the wire an empty list means all.
    if (messageIds?.length === 0) return { resolved, unresolved: [], unreachable: [] };
    const request = { group, redrive, messageIds: [messageIds ?? []].flat() };
    const steps: ResolveDeadLettersResponse[] = [];
    const { unreachable } = await this.link.askBrokers(async (broker) => {
      let step: ResolveDeadLettersResponse | undefined;
      do {
        const position = { beforeOffset: step?.beforeOffset, fromOffset: step?.nextOffset };
        step = await this.link.broker(broker, BROKER_ADMIN_SERVICE.ResolveDeadLetters, { ...request, ...position });
        steps.push(step);
        resolved += step.resolved;
        onProgress?.(resolved);
      } while (step.more);
    });
    const missing = unreachable.length === 0 ? missingEverywhere(group, steps) : [];
    return { resolved, unresolved: [...whyUnresolved(group, steps), ...missing], unreachable };
  }
}
