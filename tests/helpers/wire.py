"""A client made of nothing but gRPC and the generated messages."""

import itertools
import queue

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from helpers.processes import PATIENCE_SECONDS
from seqwire.v1 import compute_pb2 as pb

SERVICE = "seqwire.v1.Compute"


def channel_to(address):
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])


def health_of(address):
    with channel_to(address) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        reply = check(health_pb2.HealthCheckRequest(), timeout=PATIENCE_SECONDS)
    return reply.ServingStatus.Name(reply.status)


def get_info(address, token=None):
    metadata = [("authorization", f"Bearer {token}")] * bool(token)
    with channel_to(address) as channel:
        reply = channel.unary_unary(f"/{SERVICE}/GetInfo")(b"", PATIENCE_SECONDS, metadata)
    return pb.GetInfoResponse.FromString(reply)


def open_stream(channel, requests):
    method = channel.stream_stream(
        f"/{SERVICE}/Session", pb.SessionRequest.SerializeToString, pb.SessionResponse.FromString
    )
    return method(requests, timeout=PATIENCE_SECONDS)


class RawSession:
    """Commands are dicts of `Command`'s fields, or messages. It reads only when asked to."""

    def __init__(self, address, responses_received=0, **hello):
        self._channel, self._requests = channel_to(address), queue.SimpleQueue()
        self.put(hello={"revision": 1, **hello}, responses_received=responses_received)
        self.call = open_stream(self._channel, iter(self._requests.get, None))
        first = next(self.call)
        self.welcome, self.secret = first.welcome, first.secret
        self._batches = itertools.count(first.batches_received + 1)
        self.replies = (reply for response in self.call for reply in response.replies)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.call.cancel()
        self._requests.put(None)
        self._channel.close()

    def put(self, **fields):
        self._requests.put(pb.SessionRequest(**fields))

    def send(self, *commands, close=False):
        self.put(batch_number=next(self._batches), commands=commands, close=close)

    def ask(self, *commands):
        """Return the next reply."""
        self.send(*commands)
        return next(self.replies)


def open_streams(server):
    return get_info(server.address).activity.streams
