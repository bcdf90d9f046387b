import type { ConsumeStream, OnAnswer } from '../../../../services/client/consume-stream';
import { toMessage } from '../../../../services/client/producer/outgoing-message';
import { Inbox } from '../../../../services/client/pull-consumer/inbox';
import { QueueReader, type Gap } from '../../../../services/client/pull-consumer/queue-reader';
import { resolvePullSettings } from '../../../../services/client/pull-settings';
import { HoldMQError } from '../../../../services/protocol/errors';
import type { PullRequestInput, PullResponse } from '../../../../services/protocol/generated/wire';
import { MIB } from '../../../../services/protocol/limits';
import { encodeMessage } from '../../../../services/protocol/message-codec';
import { testEnvironment } from '../../../support/environment';
import { FakeClock } from '../../../support/fake-clock';

/** Readers of that many queues, whose pulls the test answers. */
function setUp(queues: number, place = {}) {
  const pulls: { request: PullRequestInput; answer: OnAnswer<Partial<PullResponse>> }[] = [];
  const stream = { pull: (request: PullRequestInput, answer: never) => pulls.push({ request, answer }) };
  const [inbox, clock, gaps] = [new Inbox(), new FakeClock(), [] as Gap[]];
  const onGap = (gap: Gap) => gaps.push(gap);
  const services = { environment: testEnvironment({ clock }), settings: resolvePullSettings({}), inbox, onGap };
  for (let queueId = 0; queueId < queues; queueId++) {
    const queue = { topic: 't', broker: 'a', queueId };
    new QueueReader(queue, { tags: '', sql: '' }, stream as unknown as ConsumeStream, services).seek(place);
  }
  return { pulls, inbox, clock, gaps };
}

test('however many queues answer at once, 64 MiB is kept, and the rest is pulled again with none skipped', () => {
  const { pulls, inbox } = setUp(200);
  const messages = [encodeMessage(toMessage({ topic: 't', body: Buffer.alloc(MIB) }, 1))];
  const runs = [{ firstOffset: 0, storedAtMs: 1, messages, failure: null }];
  const rounds: number[][] = [];
  do {
    for (const { request, answer } of pulls.splice(0)) if (!request.offset) answer({ runs, nextOffset: 1 });
    rounds.push(inbox.take(Infinity).map(({ queueId }) => queueId));
  } while (rounds.at(-1)!.length > 0);
  expect(rounds.map(({ length }) => length)).toEqual([64, 64, 64, 8, 0]);
  expect(new Set(rounds.flat()).size).toBe(200);
});

test.each([
  ['a reader that had a place', { offset: 3 }, [{ expectedOffset: 3, resumedAtOffset: 10 }]],
  ['none that asked for the oldest message', {}, []],
])('deleted messages are a gap for %s', (_, place, expected) => {
  const { pulls, gaps } = setUp(1, place);
  pulls[0].answer({ status: 'PULL_STATUS_OFFSET_MOVED', runs: [], nextOffset: 10, runId: 'run' });
  expect(gaps).toMatchObject(expected);
  expect(pulls[1].request).toMatchObject({ offset: 10, runId: 'run' });
});

test('a passing failure is retried in silence, and a refusal reaches the next poll', () => {
  const { pulls, inbox, clock } = setUp(1, { offset: 3 });
  pulls[0].answer(new HoldMQError('BUSY', 'Busy.', ''));
  expect(inbox.take(1)).toEqual([]);
  clock.advance(500);
  expect(pulls[1].request.offset).toBe(3);
  pulls[1].answer(new HoldMQError('PERMISSION_DENIED', 'Denied.', ''));
  expect(() => inbox.take(1)).toThrow('Denied.');
});
