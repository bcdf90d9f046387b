import { describeFeatures } from './features';

describeFeatures('go');
