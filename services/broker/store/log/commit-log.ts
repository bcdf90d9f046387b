import { MIB } from '../../../protocol/limits';
import { deferred, type Deferred } from '../../../runtime/deferred';
import { writeFileIfRoom, type Disk, type File } from '../disk/disk';
import { CHECKPOINT_COPY_FILE, LOG_DIRECTORY, newSegmentPath, segmentPath } from '../disk/layout';
import { MemoryIndex } from '../index/memory-index';
import type { Checkpoint } from '../state/checkpoint';
import type { Operation } from '../state/operations';
import { SEGMENT_HEADER_BYTES, segmentHeader, type Identity } from './identity';
import { RecordEncoder, type Entry, type LogRecord } from './record';
import type { Segment, Segments } from './segments';
import type { SyncGate } from './sync-gate';

/** A sync is quicker when it need not also record a new file size, so the file grows in steps. */
const GROWTH_BYTES = 4 * MIB;
/** Bounds the active index's memory, and the time that recovery takes, when records are small. */
const MAX_ITEMS_PER_SEGMENT = 250_000;

export interface SyncListener {
  /** A sync begins. What it returns is called once all that was appended before is on disk. */
  onSync(): () => void;
  onSealed(): void;
  onFailure(error: unknown): void;
}

/** A segment whose file is still open. */
interface OpenSegment {
  readonly segment: Segment;
  readonly file: File;
  readonly index: MemoryIndex;
  readonly checkpointEnd: number;
  fileBytes: number;
  records: number;
  /** Its checkpoint, until it has its final name. */
  unpublished: Buffer | undefined;
}

/** The one writer. Records go into the page cache at once; each sync covers all that arrived during the last. */
export class CommitLog {
  syncedPosition: number;
  /** The active segment last. */
  readonly #open: OpenSegment[] = [];
  readonly #encoder: RecordEncoder;
  readonly #disk: Disk;
  /** The empty file that a roll left for lack of room. The next one uses it. */
  #abandoned: string | undefined;
  #nextCommit: Deferred<void> | undefined;
  #lastCommit = Promise.resolve();
  #flushing: Promise<void> | undefined;

  /** The log has no active segment before the first `roll`. */
  constructor(
    private readonly segments: Segments,
    private readonly identity: Identity,
    public end: number,
    private readonly segmentBytes: number,
    private readonly gate: SyncGate,
    private readonly listener: SyncListener,
  ) {
    this.#disk = segments.files.disk;
    this.#encoder = new RecordEncoder(identity.salt);
    this.syncedPosition = segments.writtenFrom = end;
  }

  get activeIsFull(): boolean {
    const { segment, checkpointEnd, index, records } = this.#open.at(-1)!;
    return segment.size - checkpointEnd >= this.segmentBytes || index.hashCount + records >= MAX_ITEMS_PER_SEGMENT;
  }

  /** The size of the active segment's head. */
  get checkpointBytes(): number {
    return this.#open.at(-1)!.checkpointEnd;
  }

  /** The record is valid only until the next is encoded. */
  encode(operations: readonly Operation[], entries: readonly Entry[]): LogRecord {
    return this.#encoder.encode(operations, entries, this.end, this.syncedPosition);
  }

  /** If this throws, the log is as it was. */
  append(record: LogRecord, deferSync: boolean): void {
    const active = this.#open.at(-1)!;
    const { segment, file } = active;
    const size = segment.size + record.bytes.length;
    if (size > active.fileBytes) {
      const grown = size + Math.min(GROWTH_BYTES, this.segmentBytes);
      file.resize(grown);
      active.fileBytes = grown;
    }
    file.write(segment.size, record.bytes);
    active.index.add(record);
    active.records++;
    segment.size = size;
    this.#advance(record.bytes.length, deferSync);
  }

  /** Seals the active segment, and starts another with this checkpoint. If this throws, the log is as it was. */
  roll(checkpoint: Checkpoint): void {
    const base = this.end;
    const operations: Operation[] = [{ op: 'checkpoint', checkpoint }];
    const { bytes } = this.#encoder.encode(operations, [], base + SEGMENT_HEADER_BYTES, this.syncedPosition);
    const head = Buffer.concat([segmentHeader(this.identity), bytes]);
    this.#trimActive();
    const path = newSegmentPath(base);
    if (this.#abandoned && this.#abandoned !== path) this.#disk.rename(this.#abandoned, path);
    this.#abandoned = undefined;
    const file = this.#disk.open(path, 'create');
    try {
      file.write(0, head);
    } catch (error) {
      this.#abandoned = path;
      file.resize(0);
      file.close();
      throw error;
    }
    const [index, size] = [new MemoryIndex(base), head.length];
    const segment = { base, size, index, file };
    this.#open.push({ segment, file, index, checkpointEnd: size, fileBytes: size, records: 0, unpublished: head });
    this.segments.add(segment);
    this.#advance(size, false);
  }

  /** Resolves once all that has been appended is on disk. */
  synced(): Promise<void> {
    return this.#lastCommit;
  }

  /** Waits for the last sync, whether or not it succeeds. */
  async close(): Promise<void> {
    this.gate.hurry();
    await this.#flushing;
    for (const { segment, file } of this.#open.splice(0)) {
      segment.file = undefined;
      file.close();
    }
  }

  #trimActive(): void {
    const active = this.#open.at(-1);
    active?.file.resize((active.fileBytes = active.segment.size));
  }

  #advance(sizeBytes: number, deferSync: boolean): void {
    this.end += sizeBytes;
    if (!deferSync) this.gate.hurry();
    if (this.#nextCommit) return;
    this.#nextCommit = deferred();
    this.#lastCommit = this.#nextCommit.promise;
    // A failure goes to the listener, so it is not lost if nobody waits for this commit.
    this.#lastCommit.catch(() => {});
    this.#flushing ??= this.#flush();
  }

  async #flush(): Promise<void> {
    for (let followsSync = false; this.#nextCommit; followsSync = true) {
      await this.gate.pass(followsSync);
      const [commit, position] = [this.#nextCommit, this.end];
      this.#nextCommit = undefined;
      const announce = this.listener.onSync();
      try {
        await this.#syncSegments([...this.#open]);
      } catch (error) {
        return this.#giveUp(commit, error);
      }
      this.syncedPosition = position;
      commit.resolve();
      announce();
    }
    this.#flushing = undefined;
  }

  /** After a failed sync the kernel may have dropped the pages, so a later one that succeeds would prove nothing. */
  #giveUp(commit: Deferred<void>, error: unknown): void {
    commit.reject(error);
    this.#nextCommit?.reject(error);
    this.listener.onFailure(error);
  }

  async #syncSegments(open: readonly OpenSegment[]): Promise<void> {
    for (const each of open) {
      await each.file.sync();
      if (each.unpublished) {
        this.#disk.rename(newSegmentPath(each.segment.base), segmentPath(each.segment.base));
        await this.#disk.syncDirectory(LOG_DIRECTORY);
        writeFileIfRoom(this.#disk, CHECKPOINT_COPY_FILE, each.unpublished.subarray(SEGMENT_HEADER_BYTES));
        each.unpublished = undefined;
      }
    }
    for (const { segment, file } of this.#open.splice(0, open.length - 1)) {
      segment.file = undefined;
      file.close();
      this.listener.onSealed();
    }
  }
}
