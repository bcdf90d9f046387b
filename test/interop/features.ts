import { describeAccess } from './scenarios/access';
import { describeProducer } from './scenarios/producer';
import { describePushConsumer } from './scenarios/push-consumer';
import { describeSimpleConsumer } from './scenarios/simple-consumer';
import { startSdkCluster, type SdkCluster } from './sdk-cluster';
import type { Language, SdkDriver } from './sdk-driver';

/** Filled in before the first test. */
export type Rig = SdkCluster & { sdk: SdkDriver };

/** Every feature, for one SDK with its default settings. The scenarios mostly wait, so they run side by side. */
export function describeFeatures(language: Language) {
  const rig = {} as Rig;
  beforeAll(async () => {
    Object.assign(rig, await startSdkCluster());
    rig.sdk = rig.driver(language);
  });
  afterAll(() => rig.destroy());

  describeProducer(rig);
  describePushConsumer(rig);
  describeSimpleConsumer(rig);
  describeAccess(rig, language);
}
