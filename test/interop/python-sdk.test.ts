import { describeFeatures } from './features';

describeFeatures('python');
