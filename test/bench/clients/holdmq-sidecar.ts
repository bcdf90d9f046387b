import { once } from 'node:events';
import { StockClient } from '../../support/stock-client';
import type { BenchClient } from '../driver';
import type { Job } from '../system';
import { connect as connectLibrary } from './holdmq';

const CREDIT = 2048;

/** Sends with the library, and consumes through the sidecar's `Subscribe` with a stock gRPC client. */
export function connect(job: Job): BenchClient {
  const { sidecar, ...endpoint } = job.endpoint;
  const { topic } = endpoint;
  return {
    send: connectLibrary({ ...job, endpoint }).send,
    async consume(handle) {
      const stream = new StockClient(sidecar).grpc.Subscribe();
      stream.write({ interest: { group: 'bench', topic }, credit: CREDIT });
      stream.on('data', ({ deliveries }) => {
        for (const { message } of deliveries) handle(message.body);
        stream.write({ acks: deliveries.map(({ receiptHandle }) => receiptHandle) });
      });
      return async () => void (await once(stream.end(), 'end'));
    },
  };
}
