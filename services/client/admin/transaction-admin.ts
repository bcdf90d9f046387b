import { HoldMQError, quote } from '../../protocol/errors';
import { BROKER_ADMIN_SERVICE, BROKER_SERVICE } from '../../protocol/services';
import { requireAll, sum, unless, type AdminLink, type Gathered } from './admin-link';

export interface OpenTransaction {
  readonly topic: string;
  readonly messageId: string;
  readonly broker: string;
  readonly preparedAtMs: number;
  /** How often a producer has been asked about it since the broker started. */
  readonly checks: number;
}

export interface TransactionList extends Gathered {
  /** Oldest first, up to 1,000 from each broker. */
  readonly transactions: OpenTransaction[];
  /** How many the brokers that answered hold. */
  readonly total: number;
}

/** Prepared messages that no producer has decided on. */
export class TransactionAdmin {
  constructor(private readonly link: AdminLink) {}

  async list(topic?: string): Promise<TransactionList> {
    if (topic !== undefined) await this.link.requireTopic(topic);
    const { answers, unreachable } = await this.link.askBrokers((broker) =>
      this.link.broker(broker, BROKER_ADMIN_SERVICE.ListTransactions, { topic }),
    );
    const transactions = answers.flatMap(({ broker, answer }) =>
      answer.transactions.map((open) => ({ ...open, broker })),
    );
    transactions.sort((a, b) => a.preparedAtMs - b.preparedAtMs);
    return { transactions, total: sum(answers, ({ answer }) => answer.total), unreachable };
  }

  commit(topic: string, messageId: string): Promise<void> {
    return this.#end(topic, messageId, true);
  }

  rollback(topic: string, messageId: string): Promise<void> {
    return this.#end(topic, messageId, false);
  }

  async #end(topic: string, messageId: string, commit: boolean): Promise<void> {
    await this.link.requireTopic(topic);
    const ended = await this.link.askBrokers((broker) =>
      unless(
        ['MESSAGE_NOT_FOUND'],
        this.link.broker(broker, BROKER_SERVICE.EndTransaction, { topic, messageId, commit }),
      ),
    );
    if (ended.answers.some(({ answer }) => answer !== undefined)) return;
    requireAll(ended, 'The transaction may be there.');
    const problem = `Topic ${quote(topic)} has no open transaction ${quote(messageId)}.`;
    throw new HoldMQError('MESSAGE_NOT_FOUND', problem, 'See: holdmq transaction list');
  }
}
