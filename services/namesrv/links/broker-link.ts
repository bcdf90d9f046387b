import { HoldMQError } from '../../protocol/errors';
import type {
  BrokerStatus,
  RegisterBrokerRequest,
  RegisterBrokerResponseInput,
  Specs,
} from '../../protocol/generated/wire';
import { checkName } from '../../protocol/names';
import { parseAddress } from '../../runtime/address';
import type { Logger } from '../../runtime/logger';
import type { ServerStream } from '../../runtime/rpc/handlers';
import { checkLabel } from '../limits';
import { examineVolume, refuseTwin } from '../rules/brokers';
import { MARK, SPEC_TABLE_NAMES, specStamp, type Presence, type State } from '../state/state';
import { allSpecs, takeSpecs } from '../state/versions';
import { Link } from './link';

type AnySpec = Specs[keyof Specs][number];

const identity = (kind: keyof Specs, spec: AnySpec): string => `${kind}/${'id' in spec ? spec.id : spec.name}`;

function checkStatus(status: BrokerStatus | null, earlier: BrokerStatus | undefined): BrokerStatus {
  if (!status || (earlier && (status.name !== earlier.name || status.runId !== earlier.runId))) {
    throw new HoldMQError(
      'INVALID_ARGUMENT',
      "The broker's status is missing or is another's.",
      'Send it in each frame.',
    );
  }
  checkName('broker', status.name);
  parseAddress(checkLabel('the address', status.address));
  checkLabel('the store id', status.storeId);
  checkLabel('the run id', status.runId);
  return status;
}

/** Registers a broker, takes the specs that it brings, and sends it those that it lacks, one batch at a time. */
export class BrokerLink extends Link<RegisterBrokerResponseInput> {
  #status: BrokerStatus | undefined;
  #isRegistered = false;
  /** Specs that the catalog has not seen yet. */
  readonly #offers: Specs[] = [];
  /** The version that the broker has stored, by `identity`. */
  readonly #stored = new Map<string, number>();
  /** What was sent and is not yet stored, likewise. */
  readonly #awaited = new Map<string, number>();
  #sent: { readonly specChanges: number; readonly stamp: number } | undefined;
  #storedStamp = 0;

  constructor(
    presence: Presence,
    stream: ServerStream<RegisterBrokerResponseInput>,
    private readonly logger: Logger,
  ) {
    super(presence, stream);
  }

  onFrame({ status, specs }: RegisterBrokerRequest): void {
    this.heard();
    this.#status = checkStatus(status, this.#status);
    if (!specs) return;
    this.#offers.push(specs);
    for (const kind of SPEC_TABLE_NAMES) {
      for (const spec of specs[kind]) {
        const key = identity(kind, spec);
        this.#stored.set(key, Math.max(spec.version, this.#stored.get(key) ?? 0));
        if (spec.version >= this.#awaited.get(key)!) this.#awaited.delete(key);
      }
    }
    if (this.#awaited.size === 0) this.#storedStamp = this.#sent?.stamp ?? 0;
  }

  report(state: State): (() => void) | undefined {
    const status = this.#status;
    if (!status) return undefined;
    const { name: broker, address } = status;
    const row = state.registrations.get(broker);
    if (this.isDisplacedBy(row)) return this.giveWay;
    const refusal = refuseTwin(state, status);
    if (refusal) return () => this.end(refusal);

    const offers = this.#offers.length;
    for (const specs of this.#offers) {
      if (specs.groups.some(({ name }) => !state.groups.get(name))) state.marks.set(MARK.groupsRecovered, 1);
      takeSpecs(state, specs);
    }
    const reason = examineVolume(state, status);
    state.registrations.set(broker, { ...this.presence, status, up: true, storedStamp: this.#storedStamp });
    return () => {
      this.claimed(state);
      this.#offers.splice(0, offers);
      if (!this.#isRegistered) this.logger.info({ broker, address }, 'A broker registered');
      if (reason) this.logger.error({ broker, reason }, 'A broker was quarantined');
      this.#isRegistered = true;
    };
  }

  /** Returns whether the broker turned out to be further than its registration says. */
  sendNewerSpecs(state: State, specChanges: number): boolean {
    const stamp = specStamp(state);
    if (!this.#isRegistered || this.#awaited.size > 0) return false;
    if (this.#sent?.specChanges === specChanges && this.#sent.stamp === stamp) return false;
    const all = allSpecs(state);
    const lacking = <Spec extends AnySpec>(kind: keyof Specs, specs: Spec[]): Spec[] =>
      specs.filter((spec) => spec.version > (this.#stored.get(identity(kind, spec)) ?? 0));
    const specs = {
      topics: lacking('topics', all.topics),
      groups: lacking('groups', all.groups),
      brokers: lacking('brokers', all.brokers),
    };
    for (const kind of SPEC_TABLE_NAMES) {
      for (const spec of specs[kind]) this.#awaited.set(identity(kind, spec), spec.version);
    }
    if (!this.#sent || this.#awaited.size > 0) this.stream.send({ specs });
    this.#sent = { specChanges, stamp };
    if (this.#awaited.size === 0) this.#storedStamp = stamp;
    return this.#awaited.size === 0;
  }
}
