import { MemoryRegistry } from '../../../services/namesrv/registry/memory-registry';
import { describeRegistryContract } from '../../support/namesrv/registry-contract';

describeRegistryContract(async (environment) => {
  const registry = new MemoryRegistry(environment);
  return () => registry;
});
