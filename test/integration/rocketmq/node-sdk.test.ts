import { describeFeatures } from '../../interop/features';

describeFeatures('node');
