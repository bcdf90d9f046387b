import { HoldMQError } from '../../../protocol/errors';
import { MIB } from '../../../protocol/limits';
import { formatSize } from '../../../runtime/units';
import { writeFileIfRoom, type Disk } from './disk';
import { BALLAST_FILE } from './layout';

const MAX_RESERVE_BYTES = 256 * MIB;
const MAX_BALLAST_BYTES = 8 * MIB;

/**
 * What a write is for. As the disk fills, new messages are refused first, then messages that only move from one
 * queue to another. Bookkeeping may use the last byte: acknowledgements, and the copies that let a segment go.
 */
export type Purpose = 'send' | 'move' | 'bookkeeping';

/**
 * Keeps a reserve free by refusing sends. In case something else fills the volume, it also keeps a ballast file, which
 * it empties to make room for bookkeeping.
 */
export class DiskSpace {
  totalBytes: number;
  freeBytes: number;
  full = false;
  onFullChange: ((full: boolean) => void) | undefined;
  readonly reserveBytes: number;
  #hasBallast: boolean;

  constructor(
    private readonly disk: Disk,
    /** A share of the volume that the log must keep within. */
    private readonly quota: { readonly maxBytes: number; usedBytes(): number },
  ) {
    ({ totalBytes: this.totalBytes, freeBytes: this.freeBytes } = this.#space());
    this.reserveBytes = Math.min(MAX_RESERVE_BYTES, Math.floor(this.totalBytes / 8));
    this.#hasBallast = disk.list('.').includes(BALLAST_FILE) && this.#ballastSize() >= this.#ballastBytes;
    if (this.freeBytes < this.reserveBytes) this.#dropBallast();
    this.full = this.#lacksRoom();
  }

  /** Whether it is time to delete acknowledged messages before their retention ends. */
  get nearFull(): boolean {
    return this.full || this.freeBytes < 2 * this.reserveBytes;
  }

  /** How much may be copied to free a segment. Never 0, or a store that is quite full could not get out of that. */
  get roomForCopiesBytes(): number {
    return Math.max(this.freeBytes, this.#ballastBytes);
  }

  get #ballastBytes(): number {
    return Math.min(MAX_BALLAST_BYTES, Math.floor(this.reserveBytes / 4));
  }

  measure(): void {
    ({ totalBytes: this.totalBytes, freeBytes: this.freeBytes } = this.#space());
    this.#setFull(this.#lacksRoom());
  }

  /** Throws `DISK_FULL`, or counts the bytes as used. */
  claim(sizeBytes: number, purpose: Purpose): void {
    if (purpose === 'send' && this.full) throw this.refusal();
    if (purpose === 'move' && this.freeBytes - sizeBytes < this.reserveBytes / 4) throw this.refusal();
    if (purpose === 'send' && this.freeBytes - sizeBytes < this.reserveBytes / 2) throw this.refusal();
    this.freeBytes = Math.max(0, this.freeBytes - sizeBytes);
    if (!this.full && this.freeBytes < this.reserveBytes) this.measure();
  }

  /** A write has failed for lack of room. */
  exhausted(): void {
    this.#dropBallast();
    this.freeBytes = 0;
    this.#setFull(true);
  }

  refusal(): HoldMQError {
    return new HoldMQError(
      'DISK_FULL',
      `The broker's volume has ${formatSize(this.freeBytes)} free, and keeps ${formatSize(this.reserveBytes)} in reserve.`,
      'Let consumers catch up, or grow the volume; writing resumes by itself. To see what holds the space: holdmq doctor',
    );
  }

  problems(): HoldMQError[] {
    if (this.full || !this.nearFull) return this.full ? [this.refusal()] : [];
    const problem = `The broker's volume has ${formatSize(this.freeBytes)} free; sends are refused below ${formatSize(this.reserveBytes)}.`;
    return [new HoldMQError('DISK_FULL', problem, 'Let consumers catch up, or grow the volume.')];
  }

  #space(): { totalBytes: number; freeBytes: number } {
    const { totalBytes, freeBytes } = this.disk.space();
    const { maxBytes } = this.quota;
    const leftBytes = Math.max(0, maxBytes - this.quota.usedBytes());
    return { totalBytes: Math.min(totalBytes, maxBytes), freeBytes: Math.min(freeBytes, leftBytes) };
  }

  #lacksRoom(): boolean {
    // The margin keeps the broker from leaving and joining the routes with every message.
    if (this.freeBytes < this.reserveBytes * (this.full ? 1.25 : 1)) return true;
    if (this.#hasBallast) return false;
    if (this.freeBytes < this.reserveBytes + this.#ballastBytes) return true;
    this.#hasBallast = writeFileIfRoom(this.disk, BALLAST_FILE, Buffer.alloc(this.#ballastBytes));
    return !this.#hasBallast;
  }

  #ballastSize(): number {
    const file = this.disk.open(BALLAST_FILE, 'read');
    const size = file.size();
    file.close();
    return size;
  }

  #dropBallast(): void {
    if (this.#hasBallast) this.disk.open(BALLAST_FILE, 'create').close();
    this.#hasBallast = false;
  }

  #setFull(full: boolean): void {
    if (full === this.full) return;
    this.full = full;
    this.onFullChange?.(full);
  }
}
