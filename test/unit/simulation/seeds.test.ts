// docs/fault-tests.md describes the simulation, and SEED, SEEDS and INGREDIENTS.
import { parseIngredients } from '../../support/simulation/ingredients';
import { describeFindings, transcriptOf } from '../../support/simulation/report';
import { Scenario } from '../../support/simulation/scenario';

const { SEED, SEEDS = '200', INGREDIENTS } = process.env;
if (!/^\d+$/.test(SEED ?? SEEDS)) throw new Error('SEED and SEEDS must be whole numbers.');
const seeds = SEED ? [Number(SEED)] : Array.from({ length: Number(SEEDS) }, (_, index) => index + 1);
const ingredients = INGREDIENTS === undefined ? undefined : parseIngredients(INGREDIENTS);

test.each(seeds)('the simulated cluster keeps its promises from seed %i', async (seed) => {
  const scenario = new Scenario(seed, ingredients);
  const findings = await scenario.run();
  const title = `Seed ${seed}, with ${scenario.ingredients.join(', ') || 'no ingredient'}.`;
  if (SEED) process.stdout.write(`${title}\n${transcriptOf(scenario.world)}\n`);
  if (Object.keys(findings).length > 0) {
    throw new Error(`${title} Give SEED=${seed} for its history.\n${describeFindings(findings)}`);
  }
  expect(scenario.world.events.some(({ type }) => type === 'sent')).toBe(true);
});
