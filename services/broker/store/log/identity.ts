import { crc32 } from 'node:zlib';
import { HoldMQError, quote } from '../../../protocol/errors';
import type { Random } from '../../../runtime/random';
import { readFile, withFile, type Disk } from '../disk/disk';
import { IDENTITY_FILE, LOG_DIRECTORY, positionsIn, segmentPath } from '../disk/layout';
import { decodeFrame, encodeFrame } from './frame';

/** The room that a segment leaves for its identity. The first record follows. */
export const SEGMENT_HEADER_BYTES = 512;

/** Whose data this is. It heads every segment, and has a file of its own. */
export interface Identity {
  readonly storeId: string;
  readonly broker: string;
  /** Seeds the checksums, so that neither another store's file nor the body of a message can pass for a record. */
  readonly salt: number;
}

export const unusable = (problem: string, remedy: string, cause?: unknown): HoldMQError =>
  new HoldMQError('STORE_UNUSABLE', problem, remedy, { cause });

export const RESTORE_OR_REPLACE =
  'Restore the volume from a snapshot, or start on an empty directory and run: holdmq broker accept NAME';

export const segmentHeader = (identity: Identity): Buffer =>
  Buffer.concat([encodeFrame(identity)], SEGMENT_HEADER_BYTES);

/** The identity that a directory's files agree on, and the files that have lost theirs. */
export async function readIdentity(disk: Disk): Promise<{ identity: Identity | undefined; garbled: string[] }> {
  const segments = positionsIn(disk.list(LOG_DIRECTORY), 'log').map(segmentPath);
  const garbled: string[] = [];
  let identity: Identity | undefined;
  for (const path of [IDENTITY_FILE, ...segments]) {
    const found = decodeFrame<Identity>(await readFile(disk, path, 0, SEGMENT_HEADER_BYTES));
    identity ??= found;
    if (!found) garbled.push(path);
    else if (found.storeId !== identity?.storeId) {
      const problem = `${disk.location}/${path} belongs to another store, of broker ${quote(found.broker)}.`;
      throw unusable(problem, 'Do not mix the files of two data directories.');
    }
  }
  if (!identity && segments.length > 0) {
    throw unusable(`${disk.location}/${IDENTITY_FILE} and every segment's header are damaged.`, RESTORE_OR_REPLACE);
  }
  return { identity, garbled };
}

/** The directory's identity, which is made if it has none. Refuses another broker's directory. */
export async function claimIdentity(disk: Disk, broker: string, random: Random): Promise<Identity> {
  const found = await readIdentity(disk);
  const identity = found.identity ?? { storeId: random.id(), broker, salt: crc32(random.id()) };
  if (identity.broker !== broker) {
    throw unusable(
      `${disk.location} belongs to broker ${quote(identity.broker)}, not to ${quote(broker)}.`,
      `Give this broker a --data-dir of its own, or start it with --name ${identity.broker}.`,
    );
  }
  const mend = found.garbled.includes(IDENTITY_FILE);
  await withFile(disk.open(IDENTITY_FILE, mend ? 'create' : 'update'), (file) => {
    if (mend) file.write(0, encodeFrame(identity));
    return file.sync();
  });
  return identity;
}
