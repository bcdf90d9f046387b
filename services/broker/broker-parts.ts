import type { BrokerContext } from './broker-context';
import type { ConsumeServices, ConsumeSession } from './consume-session';
import { LeaseService } from './groups/lease-service';
import { Settlements } from './groups/settlements';
import { PullProcessor } from './pull/pull-processor';
import { TransactionChecks } from './schedule/transaction-checks';
import { SendProcessor } from './send/send-processor';

/** The working parts of a broker, and the events that concern several of them. */
export class BrokerParts implements ConsumeServices {
  readonly sends: SendProcessor;
  readonly leases: LeaseService;
  readonly settlements: Settlements;
  readonly pulls: PullProcessor;
  readonly transactionChecks: TransactionChecks;
  readonly consumers = new Set<ConsumeSession>();
  readonly startedAtMs: number;

  constructor(readonly context: BrokerContext) {
    this.sends = new SendProcessor(context);
    this.leases = new LeaseService(context);
    this.settlements = new Settlements(context, this.leases);
    this.pulls = new PullProcessor(context, this.leases);
    this.transactionChecks = new TransactionChecks(context);
    this.startedAtMs = context.clock.nowMs();
  }

  onSpecsChanged(): void {
    const { catalog, store, traffic } = this.context;
    this.leases.onSpecsChanged();
    this.pulls.holds.wakeAll();
    catalog.onSpecsChanged();
    traffic.forgetDeleted(store.specs);
  }

  /** Refuses new work and answers what is open. Acks are still taken afterwards, for as long as the streams last. */
  async stop(): Promise<void> {
    const sendsAnswered = this.sends.stop();
    for (const consumer of this.consumers) consumer.announceStop();
    this.transactionChecks.stop();
    this.leases.stop();
    this.pulls.stop();
    this.context.catalog.close();
    await sendsAnswered;
  }
}
