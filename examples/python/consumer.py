"""Usage: consumer.py TOPIC GROUP"""

import os
import queue
import sys
import time

import grpc
from holdmq.v1.sidecar_pb2 import Interest, SubscribeRequest
from holdmq.v1.sidecar_pb2_grpc import SidecarServiceStub

topic, group = sys.argv[1:]
# One message of the largest size is a little over gRPC's default limit.
options = [("grpc.max_receive_message_length", 8 << 20)]
sidecar = SidecarServiceStub(grpc.insecure_channel(os.environ.get("HOLDMQ_SIDECAR", "127.0.0.1:8081"), options))


def handle(message):
    properties = [f"{name}={value}" for name, value in message.properties.items()]
    print(message.body.decode(errors="replace"), message.tag, *message.keys, *properties, flush=True)


def consume():
    requests = queue.SimpleQueue()
    requests.put(SubscribeRequest(interest=Interest(topic=topic, group=group)))
    call = sidecar.Subscribe(iter(requests.get, None), wait_for_ready=True)
    try:
        for reply in call:
            for delivery in reply.deliveries:
                handle(delivery.message)
                requests.put(SubscribeRequest(acks=[delivery.receipt_handle]))
    finally:
        # Cancelling counts as a crash, so a message on which `handle` always raises becomes a dead letter.
        call.cancel()
        requests.put(None)


while True:
    try:
        consume()
    except grpc.RpcError as error:
        # UNAVAILABLE means that the sidecar is restarting. What was not acknowledged comes again.
        if error.code() != grpc.StatusCode.UNAVAILABLE:
            sys.exit(error.details())
    time.sleep(1)
