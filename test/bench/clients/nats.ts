import { AckPolicy, jetstream, jetstreamManager, type JsMsg } from '@nats-io/jetstream';
import { connect as connectToNats, createInbox, headers, type NatsConnection } from '@nats-io/transport-node';
import type { BenchClient } from '../driver';
import { RUN_LENGTH, type Job } from '../system';

interface Send {
  body: Buffer;
  confirm(): void;
}

/** One fills while the other is being synced. Both 1 and 8 are slower. */
const BATCHES_IN_FLIGHT = 2;
/** How far ahead a consumer asks, for each stream. */
const [WINDOW_COUNT, WINDOW_BYTES] = [2048, 4 << 20];

/**
 * A plain publish with a reply subject gets the same confirmation as `jetstream().publish`, several times as fast.
 * Several messages go as an atomic batch, which the server syncs and confirms as one.
 */
function publisher(connection: NatsConnection, streams: string[], batchCount: number): BenchClient['send'] {
  const inbox = createInbox();
  const unconfirmed = new Map<string, Send[]>();
  const unsent: Send[] = [];
  let published = 0;
  connection.subscribe(`${inbox}.*`, {
    callback(error, reply) {
      if (error || !reply.json<{ seq?: number }>().seq) throw error ?? new Error(`A send failed: ${reply.string()}`);
      for (const { confirm } of unconfirmed.get(reply.subject)!) confirm();
      unconfirmed.delete(reply.subject);
    },
  });

  function publish(batch: Send[]) {
    const id = (published += batch.length);
    const [stream, reply] = [
      streams[Math.floor(id / Math.max(RUN_LENGTH, batchCount)) % streams.length],
      `${inbox}.${id}`,
    ];
    unconfirmed.set(reply, batch);
    if (batch.length === 1) return connection.publish(stream, batch[0].body, { reply });
    for (const [index, { body }] of batch.entries()) {
      const isLast = index === batch.length - 1;
      const fields = headers();
      fields.append('Nats-Batch-Id', `${id}`);
      fields.append('Nats-Batch-Sequence', `${index + 1}`);
      if (isLast) fields.append('Nats-Batch-Commit', '1');
      connection.publish(stream, body, { headers: fields, reply: isLast ? reply : undefined });
    }
  }

  const flush = () => unsent.length > 0 && publish(unsent.splice(0));
  return (body) =>
    new Promise<void>((confirm) => {
      if (unsent.push({ body, confirm }) === batchCount) flush();
      else if (unsent.length === 1) setImmediate(flush);
    });
}

export async function connect({
  endpoint: { servers, publish },
  queues,
  bodyBytes,
  inFlight,
}: Job): Promise<BenchClient> {
  const [sender, reader] = await Promise.all([connectToNats({ servers }), connectToNats({ servers })]);
  const manager = await jetstreamManager(reader);
  const streams = Array.from({ length: queues }, (_, index) => `queue-${index}`);
  for (const name of streams) {
    await manager.streams.add({ name, allow_atomic: true });
    await manager.consumers.add(name, { durable_name: 'bench', ack_policy: AckPolicy.All, max_ack_pending: -1 });
  }

  /** One acknowledgement covers all before it, so a turn of the event loop needs only one. */
  async function read(stream: string, handle: (body: Buffer) => void) {
    let last: JsMsg | undefined;
    const acknowledge = () => (last!.ack(), (last = undefined));
    const consumer = await jetstream(reader).consumers.get(stream, 'bench');
    return consumer.consume({
      max_messages: Math.min(WINDOW_COUNT, Math.ceil(WINDOW_BYTES / bodyBytes)),
      callback(message) {
        handle(Buffer.from(message.data.buffer, message.data.byteOffset, message.data.length));
        if (!last) setImmediate(acknowledge);
        last = message;
      },
    });
  }

  return {
    send: publisher(sender, streams, publish === 'batches' ? Math.ceil(inFlight / BATCHES_IN_FLIGHT) : 1),
    async consume(handle) {
      const readings = await Promise.all(streams.map((stream) => read(stream, handle)));
      return async () => {
        await Promise.all(readings.map((reading) => reading.close()));
        await reader.flush();
      };
    },
  };
}
