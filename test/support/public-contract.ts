import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { loadSync } from '@grpc/proto-loader';

const PROTO = join(__dirname, '../../proto');
const files = readdirSync(join(PROTO, 'holdmq/v1')).map((name) => `holdmq/v1/${name}`);

/** The protos as other languages see them, where a `Message` is a message and not bytes. */
export const PUBLIC_CONTRACT = loadSync(files, { includeDirs: [PROTO], longs: Number, enums: String, defaults: true });
