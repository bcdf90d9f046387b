import { readFile, withFile, type Disk } from '../disk/disk';
import { SYNCED_FILE } from '../disk/layout';
import { decodeFrame, encodeFrame } from './frame';

// Each record says how far the log was synced before it. This file says it for the last records, which none follows.

/** 0 if the file is missing or garbled. */
export async function readSyncedMark(disk: Disk, salt: number): Promise<number> {
  return decodeFrame<{ position: number }>(await readFile(disk, SYNCED_FILE), salt)?.position ?? 0;
}

export function writeSyncedMark(disk: Disk, salt: number, position: number): Promise<void> {
  // Overwriting in place needs no room on a full disk.
  const mode = disk.list('.').includes(SYNCED_FILE) ? 'update' : 'create';
  return withFile(disk.open(SYNCED_FILE, mode), (file) => {
    file.write(0, encodeFrame({ position }, salt));
    return file.sync();
  });
}
