import { Admin, Cluster, HoldMQError } from '../../../services';
import type { SimulatedCluster } from './cluster';
import type { Dice } from './dice';
import { GROUP, jobOf, MAX_ATTEMPTS, TOPIC } from './load';
import { Process } from './world';

/** Works the cluster through `Admin`, and notes in the history what changes the group's due. */
export class Operator {
  readonly #process: Process;
  readonly #admin: Admin;
  readonly #dice: Dice;

  constructor(private readonly cluster: SimulatedCluster) {
    const { world, namesrv } = cluster;
    this.#dice = world.dice.fork();
    this.#process = new Process(world, 'operator', 'operator', this.#dice);
    this.#admin = new Admin({ cluster: new Cluster({ namesrv }, this.#process) });
  }

  async setUp() {
    const { has } = this.cluster;
    const dice = this.#dice;
    await this.#admin.topics.create(TOPIC, { queues: dice.pick([1, 2, 4]) });
    await this.#admin.groups.create(GROUP, { maxAttempts: MAX_ATTEMPTS, retryDelaysMs: dice.pick([[1], [50, 900]]) });
    if (has('widerFilter')) this.#owe((this.cluster.filter = ['a']));
  }

  /** The group's lag, or null if that cannot be told now. */
  async lag() {
    return (await this.#unlessAway(this.#admin.groups.progress(GROUP)))?.lag ?? null;
  }

  async listDeadLetters() {
    const list = await this.#unlessAway(this.#admin.deadLetters.list(GROUP, { limit: 1000 }));
    for (const message of list?.messages ?? []) this.#process.note({ type: 'dead', id: idOf(message) });
    return list?.messages ?? [];
  }

  async redrive() {
    const chosen = await this.listDeadLetters();
    for (const message of chosen) this.#process.note({ type: 'redriving', id: idOf(message) });
    const messageIds = chosen.map(({ messageId }) => messageId);
    await this.#unlessAway(this.#admin.deadLetters.redrive(GROUP, { messageIds }));
  }

  async reset() {
    const to = this.#dice.pick(['earliest', 'latest'] as const);
    const plan = await this.#unlessAway(this.#admin.groups.planReset(GROUP, to));
    if (!plan) return;
    this.#process.note({ type: 'resetting', to });
    const succeeded = await this.#unlessAway(this.#admin.groups.reset(plan).then(() => true));
    if (succeeded) this.#process.note({ type: 'reset' });
  }

  /** A rolling deploy that adds the tag "b". */
  async widenFilter() {
    const { cluster } = this;
    const { world } = cluster;
    const wide = ['a', 'b'];
    const old = [...cluster.members];
    const deploying = this.#deploy(wide);
    // A broker that is cut off cannot know of the new filter.
    await world.until(() => cluster.isCalm && cluster.members.some((member) => member.isUp && !old.includes(member)));
    this.#owe(wide);
    await deploying;
  }

  /** A rolling deploy that drops the tag "b". */
  async narrowFilter() {
    this.#owe(['a']);
    await this.#deploy(['a']);
  }

  /** Starts a new member before it closes each old one. */
  async #deploy(filter: readonly string[]) {
    const { cluster } = this;
    const { world } = cluster;
    cluster.filter = filter;
    for (const old of [...cluster.members]) {
      const member = cluster.addMember();
      await world.until(() => member.isUp || !cluster.members.includes(member));
      await world.scheduler.sleep(this.#dice.between(50, 2000));
      await cluster.removeMember(old);
    }
  }

  #owe(tags: readonly string[]) {
    this.#process.note({ type: 'filter', tags });
  }

  /** Under faults a request can fail. The checker is told only of those that succeed. */
  async #unlessAway<T>(request: Promise<T>) {
    try {
      return await request;
    } catch (err) {
      if (!(err instanceof HoldMQError) || err.code === 'INTERNAL') throw err;
      this.#process.logger.warn({ err }, 'A request failed');
      return undefined;
    }
  }
}

/** A listing has only the start of a body, which is where the job is. */
const idOf = (message: { body: Buffer }) => jobOf(message).id;
