"""Usage: producer.py TOPIC BODY..."""

import os
import sys

import grpc
from holdmq.v1.message_pb2 import Message
from holdmq.v1.sidecar_pb2 import PublishRequest
from holdmq.v1.sidecar_pb2_grpc import SidecarServiceStub

topic, *bodies = sys.argv[1:]
sidecar = SidecarServiceStub(grpc.insecure_channel(os.environ.get("HOLDMQ_SIDECAR", "127.0.0.1:8081")))

messages = [Message(body=body.encode(), tag="paid", keys=["order-17"], properties={"region": "eu"}) for body in bodies]
reply = sidecar.Publish(PublishRequest(topic=topic, messages=messages), timeout=30, wait_for_ready=True)

for result in reply.results:
    if result.HasField("error"):
        sys.exit(f"{result.error.problem} {result.error.remedy}")
    print("stored", result.message_id)
