import { join } from 'node:path';
import { loadSync, type PackageDefinition } from '@grpc/proto-loader';
import type { MessagingServiceDefinition } from './generated/rocketmq-wire';
import type {
  BrokerAdminServiceDefinition,
  BrokerServiceDefinition,
  NamesrvServiceDefinition,
  SidecarServiceDefinition,
} from './generated/wire';

/** This file is two levels down in the source and in the build alike. */
export const PACKAGE_ROOT = join(__dirname, '..', '..');

const FILES = ['namesrv', 'broker', 'broker_admin', 'sidecar'].map((name) => `holdmq/v1/${name}.proto`);

// These options must agree with those that scripts/generate.mjs makes the types with.
const load = (directory: string, files = FILES): PackageDefinition =>
  loadSync(files, { includeDirs: [join(PACKAGE_ROOT, directory)], longs: Number, enums: String, defaults: true });

/** The contract as other languages see it, for reflection. */
export const loadPublicContract = (): PackageDefinition => load('proto');

/** The same contract with each `Message` field as bytes. */
const raw: Record<string, unknown> = load('dist/proto');

export const NAMESRV_SERVICE = raw['holdmq.v1.NamesrvService'] as NamesrvServiceDefinition;
export const BROKER_SERVICE = raw['holdmq.v1.BrokerService'] as BrokerServiceDefinition;
export const BROKER_ADMIN_SERVICE = raw['holdmq.v1.BrokerAdminService'] as BrokerAdminServiceDefinition;
export const SIDECAR_SERVICE = raw['holdmq.v1.SidecarService'] as SidecarServiceDefinition;

/** Loaded on demand, since only sidecars speak it. */
export function loadRocketmqService(): MessagingServiceDefinition {
  const contract: Record<string, unknown> = load('dist/proto', ['apache/rocketmq/v2/service.proto']);
  return contract['apache.rocketmq.v2.MessagingService'] as MessagingServiceDefinition;
}
