import type { Batch, BatchResultInput, SendStreamRequest } from '../../protocol/generated/wire';
import type { Logger } from '../../runtime/logger';
import type { ServerStream, StreamListener } from '../../runtime/rpc/handlers';
import { Outbox } from '../outbox';
import { refusalBytes, refusalFor } from '../refusals';
import type { SendProcessor } from './send-processor';

const RESULT_BYTES = 64;
const OFFSET_BYTES = 10;

interface Answers {
  readonly results: BatchResultInput[];
}

/** One `SendStream`. */
export class SendSession implements StreamListener<SendStreamRequest> {
  readonly #outbox: Outbox<Answers>;
  #unanswered = 0;
  #halfClosed = false;

  constructor(
    private readonly stream: ServerStream<Answers>,
    private readonly sends: SendProcessor,
    private readonly logger: Logger,
  ) {
    this.#outbox = new Outbox(stream, () => ({ results: [] }));
  }

  onFrame({ batches }: SendStreamRequest): void {
    for (const batch of batches) void this.#take(batch);
  }

  onHalfClose(): void {
    this.#halfClosed = true;
    this.#endIfDone();
  }

  onDrain(): void {
    this.#outbox.onDrain();
  }

  async #take(batch: Batch): Promise<void> {
    const { producerId, sequence } = batch;
    const ownBytes = RESULT_BYTES + 3 * producerId.length;
    this.#unanswered++;
    try {
      const result = await this.sends.send(batch, this.stream.caller);
      const rejectionBytes = result.rejections.reduce((sum, { error }) => sum + refusalBytes(error), 0);
      this.#outbox.frameFor(ownBytes + OFFSET_BYTES * result.firstOffsets.length + rejectionBytes).results.push(result);
    } catch (thrown) {
      const error = refusalFor(thrown, this.logger);
      this.#outbox.frameFor(ownBytes + refusalBytes(error)).results.push({ producerId, sequence, error });
    }
    this.#unanswered--;
    this.#endIfDone();
  }

  #endIfDone(): void {
    if (!this.#halfClosed || this.#unanswered > 0) return;
    this.#outbox.flush();
    this.stream.end();
  }
}
