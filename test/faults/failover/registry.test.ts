import { found } from '../../support/load/check-history';
import { loseRegistry, REGISTRY_OUTAGES } from '../../support/load/scenarios/registry';
import { play } from '../../support/load/stage';

jest.setTimeout(300_000);

test.each(REGISTRY_OUTAGES)('when %s, messages keep flowing and all state returns by itself', async (outage) => {
  const { broken, marks } = await play(loseRegistry(outage));
  expect(found({ ...broken, ...marks })).toEqual({});
});
