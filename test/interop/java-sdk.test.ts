import { describeFeatures } from './features';

describeFeatures('java');
