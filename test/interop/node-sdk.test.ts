import { describeFeatures } from './features';

describeFeatures('node');
