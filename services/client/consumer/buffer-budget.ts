export interface BudgetUser {
  /** There is room again, after `admits` said no. */
  onRoom(): void;
}

/**
 * The bytes that one consumer may buffer. Each queue keeps to an equal share, so one that is stuck holds up no other.
 * A message larger than a share still has to fit, so the total is checked as well, and queues take turns when it is
 * used up.
 */
export class BufferBudget {
  readonly #users = new Set<BudgetUser>();
  readonly #waiting = new Set<BudgetUser>();
  #usedBytes = 0;
  #reservedBytes = 0;
  #receivedBytes = 0;

  constructor(
    private limitBytes: number,
    private readonly queueLimitBytes: number,
    /** Called each time that another `limitBytes` have been received. */
    private readonly onTurnover: () => void,
  ) {}

  get shareBytes(): number {
    return Math.min(this.queueLimitBytes, Math.ceil(this.limitBytes / this.#users.size));
  }

  /** While it is, what arrives must be dropped and pulled again later: any number of held pulls can wake at once. */
  get full(): boolean {
    return this.#usedBytes >= this.limitBytes;
  }

  resize(limitBytes: number): void {
    this.limitBytes = limitBytes;
    this.#wake();
  }

  join(user: BudgetUser): void {
    this.#users.add(user);
  }

  leave(user: BudgetUser): void {
    this.#users.delete(user);
    this.#waiting.delete(user);
  }

  /** Whether a pull may go now. If not, the user is told when its turn has come. */
  admits(user: BudgetUser): boolean {
    if (!this.#hasRoom()) this.#waiting.add(user);
    return this.#hasRoom();
  }

  /** Sets room aside for a reply that is expected. */
  reserve(bytes: number): void {
    this.#reservedBytes += bytes;
  }

  unreserve(bytes: number): void {
    this.#reservedBytes -= bytes;
    this.#wake();
  }

  use(bytes: number): void {
    this.#usedBytes += bytes;
  }

  free(bytes: number): void {
    this.#usedBytes -= bytes;
    this.#wake();
  }

  /** Counts a reply, whether it was kept or dropped. */
  received(bytes: number): void {
    this.#receivedBytes += bytes;
    if (this.#receivedBytes < this.limitBytes) return;
    this.#receivedBytes = 0;
    this.onTurnover();
  }

  #hasRoom(): boolean {
    return this.#usedBytes + this.#reservedBytes < this.limitBytes;
  }

  #wake(): void {
    if (this.#waiting.size === 0) return;
    for (const user of this.#waiting) {
      if (!this.#hasRoom()) return;
      this.#waiting.delete(user);
      user.onRoom();
    }
  }
}
