import type { ServerInterceptingCall, ServerInterceptor } from '@grpc/grpc-js';

/**
 * grpc-js keeps a call's timeout in 32 bits, so one of over 24 days wraps around and may end the call at once.
 * RocketMQ's Java SDK gives its stream 60 years. A client cancels at its own deadline, so streams do without ours.
 * It must be the first interceptor, the only one that is handed grpc-js's own call.
 */
export const leaveStreamDeadlinesToClients: ServerInterceptor = (method, call) => {
  if (method.responseStream) clearTimeout((call as { deadlineTimer?: NodeJS.Timeout }).deadlineTimer);
  return call as ServerInterceptingCall;
};
