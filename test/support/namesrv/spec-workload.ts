import { tombstoneKeys } from '../../../services/protocol/tombstones';
import type { Dice } from '../simulation/dice';
import type { Node } from '../simulation/world';
import { SETTLE_MS, unlessRefused, type SpecStage } from './spec-stage';

const TOPICS = ['orders', 'refunds'];
const GROUPS = ['billing', 'audit'];
const RETENTION_MS = [1000, 2000, 3000];

interface Sent {
  readonly id: string;
  readonly broker: Node;
  readonly topicId: string;
  /** The topic's deletion had been confirmed before the send began, and nobody has deleted it again since. */
  isLate: boolean;
  /** The groups whose subscription had been confirmed, and that nobody has since tried to reset or end. */
  readonly owedTo: Set<string>;
}

const pair = (groupId: string, topicId: string) => `${groupId}/${topicId}`;
const byId = (specs) => specs.toSorted((a, b) => a.id.localeCompare(b.id));

/**
 * Changes specs and sends messages while brokers and namesrv come and go, and then judges the cluster by what it had
 * confirmed. A change that was not confirmed may or may not have been made.
 */
export class SpecWorkload {
  /** How often the seed reached what the test is about. */
  readonly reached = { changesOnOldSpecs: 0, lateSends: 0, owedMessages: 0 };
  readonly #dice: Dice;
  readonly #heals = new Map<Node, () => void>();
  /** By spec id and setting: the last confirmed value, and those that were tried after it. */
  readonly #settings = new Map<string, Map<string, unknown[]>>();
  readonly #created = new Set<string>();
  readonly #deletions = new Map<string, 'tried' | 'confirmed'>();
  readonly #subscriptions = new Set<string>();
  readonly #unsubscriptions = new Set<string>();
  readonly #sent: Sent[] = [];

  constructor(private readonly stage: SpecStage) {
    this.#dice = stage.world.dice.fork();
  }

  async play(rounds: number) {
    const dice = this.#dice;
    for (const topic of TOPICS) await this.#createTopic(topic);
    for (let round = 0; round < rounds; round++) {
      await this.#reshuffle();
      for (let step = 0; step < 6; step++) {
        await this.#changeSpecs();
        await this.stage.pass(dice.between(150, 1500));
        await this.#send();
      }
    }
    for (const heal of this.#heals.values()) heal();
    for (const broker of this.stage.brokers) if (!broker.process) await this.stage.start(broker);
    await this.stage.pass(2 * SETTLE_MS);
  }

  /** Gives each broker a new lot, mostly across a loss of the registry, so that namesrv knows only what some do. */
  async #reshuffle() {
    const { stage } = this;
    const dice = this.#dice;
    const inTouch = dice.pick(stage.brokers);
    const lots = new Map(stage.brokers.map((node) => [node, dice.pick(['down', 'down', 'cut off', 'up'])]));
    lots.set(inTouch, 'up');
    for (const [broker, lot] of lots) {
      if (lot === 'down' && dice.chance(0.5)) await broker.stop();
      else if (lot === 'down' && broker.process) broker.cutPower();
      else if (lot === 'cut off' && !this.#heals.has(broker)) this.#heals.set(broker, stage.cutOff(broker));
    }
    if (dice.chance(0.75)) await stage.loseRegistry();
    for (const [broker, lot] of lots) {
      if (lot !== 'down' && !broker.process) await stage.start(broker);
      if (lot !== 'up') continue;
      this.#heals.get(broker)?.();
      this.#heals.delete(broker);
    }
    await stage.pass(dice.pick([500, SETTLE_MS, SETTLE_MS]));
  }

  #call(method: string, request = {}) {
    return unlessRefused(this.stage.call(method, request, this.#dice.pick(this.stage.namesrvs)));
  }

  async #changeSpecs() {
    const dice = this.#dice;
    const view = await this.#call('DescribeCluster');
    if (!view) return;
    if (view.problems.some(({ code }) => code === 'RETENTION_HELD')) this.reached.changesOnOldSpecs++;
    const only = (specs, name) =>
      specs.filter((each) => each.name === name).length === 1 ? specs.find((each) => each.name === name) : undefined;
    const topicName = dice.pick(TOPICS);
    const topic = only(view.topics, topicName);
    const groupName = dice.pick(GROUPS);
    const group = only(view.groups, groupName);
    const namesakes = [...view.topics, ...view.groups].filter((spec, _, all) => !only(all, spec.name));
    if (namesakes.length > 0) return this.#delete(dice.pick(namesakes));
    if (!topic) return this.#createTopic(topicName);
    if (!group?.subscriptions.some(({ topicId }) => topicId === topic.id)) return this.#subscribe(groupName, topic);
    await dice.pick([
      () => this.#update('UpdateTopic', topic, 'retentionMs', dice.pick(RETENTION_MS)),
      () => this.#update('UpdateTopic', topic, 'readDisabled', dice.chance(0.5)),
      () => this.#update('UpdateGroup', group, 'paused', dice.chance(0.5)),
      () => this.#update('UpdateGroup', group, 'pullBatchSize', dice.below(100)),
      () => this.#reset(group, topic),
      () => this.#unsubscribe(group, topic, view.problems.length === 0),
      () => this.#delete(dice.pick([topic, topic, group])),
    ])();
  }

  async #createTopic(topic: string) {
    const answer = await this.#call('CreateTopic', { topic, settings: { queues: 1, retentionMs: 1000 } });
    if (answer) this.#created.add(answer.topic.id);
  }

  async #update(method: 'UpdateTopic' | 'UpdateGroup', spec, setting: string, value: unknown) {
    const change = { [setting]: value };
    const request = method === 'UpdateTopic' ? { topic: spec.name, settings: change } : { group: spec.name, ...change };
    const answer = await this.#call(method, request);
    const { id } = answer?.topic ?? answer?.group ?? spec;
    if (!this.#settings.has(id)) this.#settings.set(id, new Map());
    const values = this.#settings.get(id);
    if (answer) values.set(setting, [value]);
    else values.get(setting)?.push(value);
  }

  async #subscribe(group: string, topic) {
    const start = this.stage.latestMarks(topic.id);
    for (const key of this.#unsubscriptions) if (key.endsWith(topic.id)) this.#unsubscriptions.delete(key);
    const answer = await this.#call('EnsureSubscription', { group, topic: topic.name, start });
    if (!answer) return;
    this.#created.add(answer.group.id);
    const isOurs = answer.group.subscriptions.some(
      ({ topicId, start: marks }) => topicId === topic.id && (marks.length > 0 || start.length === 0),
    );
    if (isOurs) this.#subscriptions.add(pair(answer.group.id, topic.id));
  }

  #release(groupId: string, topicId: string) {
    for (const sent of this.#sent) if (sent.topicId === topicId) sent.owedTo.delete(groupId);
  }

  #reset(group, topic) {
    this.#release(group.id, topic.id);
    return this.#call('ResetGroup', { group: group.name, topic: topic.name, start: this.stage.latestMarks(topic.id) });
  }

  async #unsubscribe(group, topic, knowsAll: boolean) {
    const key = pair(group.id, topic.id);
    this.#release(group.id, topic.id);
    this.#subscriptions.delete(key);
    const answer = await this.#call('UpdateGroup', { group: group.name, unsubscribe: [topic.name] });
    // On old specs it ends only the subscription that it saw, and a later one may stand.
    if (answer && knowsAll) this.#unsubscriptions.add(key);
  }

  async #delete({ name, id }) {
    const isTopic = TOPICS.includes(name);
    if (!this.#deletions.has(id)) this.#deletions.set(id, 'tried');
    for (const sent of this.#sent) if (sent.topicId === id) sent.isLate = false;
    const answer = await this.#call(isTopic ? 'DeleteTopic' : 'DeleteGroup', { topic: name, group: name, id });
    if (answer) this.#deletions.set(id, 'confirmed');
  }

  async #send() {
    const { stage } = this;
    for (const broker of stage.brokers.filter((node) => node.isUp)) {
      const name = this.#dice.pick(TOPICS);
      const topicId = stage.storeOf(broker).specs.topic(name)?.id;
      if (!topicId) continue;
      const id = `m${stage.world.scheduler.steps}`;
      const isLate = this.#deletions.get(topicId) === 'confirmed';
      const owedTo = [...this.#subscriptions].filter((key) => key.endsWith(topicId)).map((key) => key.split('/')[0]);
      const answer = await unlessRefused(stage.send(broker, name, id));
      const isSameTopic = stage.storeOf(broker).specs.topic(name)?.id === topicId;
      if (answer && isSameTopic) this.#sent.push({ id, broker, topicId, isLate, owedTo: new Set(owedTo) });
    }
  }

  async check() {
    const cluster = await this.stage.call('DescribeCluster');
    const live = new Map([...cluster.topics, ...cluster.groups].map((spec) => [spec.id, spec]));
    this.#checkCopies(cluster);
    for (const id of this.#created) if (!this.#deletions.has(id)) expect([...live.keys()]).toContain(id);
    for (const [id, state] of this.#deletions) if (state === 'confirmed') expect([...live.keys()]).not.toContain(id);
    for (const [id, spec] of live) {
      for (const [setting, values] of this.#settings.get(id) ?? []) expect(values).toContain(spec[setting]);
    }
    const subscribed = cluster.groups.flatMap(({ id, subscriptions }) =>
      subscriptions.map(({ topicId }) => pair(id, topicId)),
    );
    const isBetweenLive = (key: string) => key.split('/').every((id) => live.has(id));
    expect(subscribed.filter((key) => !isBetweenLive(key) || this.#unsubscriptions.has(key))).toEqual([]);
    expect(subscribed).toEqual(expect.arrayContaining([...this.#subscriptions].filter(isBetweenLive)));
    await this.#checkMessages(cluster, live);
  }

  /** Every broker has what namesrv has, and no tombstone is left. */
  #checkCopies({ topics, groups }) {
    for (const broker of this.stage.brokers) {
      const held = this.stage.storeOf(broker).specs.all();
      expect([...held.topics, ...held.groups].flatMap(tombstoneKeys)).toEqual([]);
      expect([byId(held.topics), byId(held.groups)]).toEqual([byId(topics), byId(groups)]);
    }
  }

  async #checkMessages({ topics, problems }, live: Map<string, unknown>) {
    const { stage } = this;
    const keptTopics = topics.filter(({ keptFrom }) => keptFrom);
    for (const { name } of keptTopics) {
      expect(problems).toContainEqual(
        expect.objectContaining({ code: 'CONFLICT', remedy: expect.stringContaining(name) }),
      );
    }
    for (const { id, broker, topicId, isLate, owedTo } of this.#sent) {
      if (isLate) {
        this.reached.lateSends++;
        const kept = await Promise.all(keptTopics.map((topic) => stage.messageIds(broker, topic.id)));
        expect(kept.flat()).toContain(id);
      }
      for (const groupId of owedTo) {
        if (!live.has(topicId) || !live.has(groupId)) continue;
        this.reached.owedMessages++;
        expect(await stage.messageIds(broker, topicId, groupId)).toContain(id);
      }
    }
  }
}
