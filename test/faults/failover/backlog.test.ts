import { outrunHandlers } from '../../support/load/scenarios/backlog';
import { play } from '../../support/load/stage';

/** Far below the backlog, and far above what is measured. The figures are the benchmark's business. */
const MOST_MIB = 500;

test('over a backlog of 1 GiB, no consumer, sidecar or broker holds it in memory, and none of it is skipped', async () => {
  const { sent, failures, groups, memory } = await play(outrunHandlers);
  expect(failures).toEqual([]);
  expect(groups.map(({ handled, lag }) => handled + lag)).toEqual([sent, sent]);
  for (const { lag } of groups) expect(lag).toBeGreaterThan(sent * 0.8);
  expect(Object.entries(memory).filter(([, samples]) => Math.max(...samples) > MOST_MIB)).toEqual([]);
}, 600_000);
