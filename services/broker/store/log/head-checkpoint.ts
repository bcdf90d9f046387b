import { readFile, withFile, type Disk } from '../disk/disk';
import { CHECKPOINT_COPY_FILE, segmentPath } from '../disk/layout';
import type { Checkpoint } from '../state/checkpoint';
import { RESTORE_OR_REPLACE, SEGMENT_HEADER_BYTES, unusable } from './identity';
import { decodeRecord, RECORD_HEADER_BYTES, recordLength, type LogRecord } from './record';

/** Where a replay can start. */
export interface HeadCheckpoint {
  /** The base of the segment that it heads. */
  readonly base: number;
  /** Undefined at the very start of the log, where the state is empty. */
  readonly checkpoint: Checkpoint | undefined;
  /** The log position after it. */
  readonly end: number;
  /** The one in the segment is damaged. */
  readonly isCopy: boolean;
}

async function readRecord(
  disk: Disk,
  path: string,
  start: number,
  position: number,
  salt: number,
): Promise<LogRecord | undefined> {
  const header = await readFile(disk, path, start, RECORD_HEADER_BYTES);
  if (header.length < RECORD_HEADER_BYTES) return undefined;
  const length = recordLength(header);
  return withFile(disk.open(path, 'read'), async (file) =>
    start + length <= file.size() ? decodeRecord(await file.read(start, length), position, salt) : undefined,
  );
}

/** The newest checkpoint that can be read. `bases` must not be empty. */
export async function findCheckpoint(disk: Disk, bases: readonly number[], salt: number): Promise<HeadCheckpoint> {
  for (const base of bases.toReversed()) {
    const position = base + SEGMENT_HEADER_BYTES;
    const own = await readRecord(disk, segmentPath(base), SEGMENT_HEADER_BYTES, position, salt);
    const record = own ?? (await readRecord(disk, CHECKPOINT_COPY_FILE, 0, position, salt));
    const operation = record?.operations[0];
    if (record && operation?.op === 'checkpoint') {
      return { base, checkpoint: operation.checkpoint, end: position + record.bytes.length, isCopy: !own };
    }
  }
  if (bases[0] === 0) return { base: 0, checkpoint: undefined, end: SEGMENT_HEADER_BYTES, isCopy: false };
  const newest = `${disk.location}/${segmentPath(bases.at(-1)!)}`;
  throw unusable(`The checkpoint at the head of ${newest} is damaged, and no other is left.`, RESTORE_OR_REPLACE);
}
