"""`seqwire status`: a server's health, and what it is doing."""

import time
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from seqwire._endpoint import Endpoint
from seqwire._shared.wire import SERVICE
from seqwire.errors import UnavailableError
from seqwire.v1.compute_pb2 import GetInfoResponse

TIMEOUT_SECONDS = 5.0
SAMPLE_SECONDS = 0.25  # Over which rates are measured.


def print_status(endpoint: Endpoint) -> bool:
    """Return whether the server is SERVING."""
    with endpoint.open_channel() as channel:
        try:
            check = health_pb2_grpc.HealthStub(channel).Check
            health = check(health_pb2.HealthCheckRequest(), timeout=TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            raise UnavailableError(f"{endpoint.address}: {error.details()}") from error
        rows = {"server": endpoint.address, "health": health.ServingStatus.Name(health.status)}
        try:
            rows |= _details(channel, endpoint)
        except grpc.RpcError as error:
            rows["details"] = f"withheld: {error.details()}"
    for name, text in rows.items():
        print(f"{name:9}{''.join(each if each.isprintable() else '?' for each in text)}")
    return bool(health.status == health.SERVING)


def _details(channel: grpc.Channel, endpoint: Endpoint) -> dict[str, str]:
    def ask() -> GetInfoResponse:
        method: Any = channel.unary_unary(f"/{SERVICE}/GetInfo")
        return GetInfoResponse.FromString(method(b"", TIMEOUT_SECONDS, endpoint.metadata))

    before = ask().activity
    time.sleep(SAMPLE_SECONDS)
    answer = ask()
    server, limits, now = answer.server, answer.server.limits, answer.activity

    def rate(name: str) -> float:
        change = getattr(now, name) - getattr(before, name)
        return float(change / (now.uptime_seconds - before.uptime_seconds))

    return {
        "version": f"{server.version}, up for {now.uptime_seconds:,.0f} s",
        "device": f"{server.device} ({server.backend})",
        "memory": f"{server.server_bytes >> 20:,} of {limits.memory_bytes >> 20:,} MiB; "
        f"a session may hold {limits.session_memory_bytes >> 20:,}",
        "sessions": f"{now.sessions:,} of {limits.max_sessions:,}; "
        f"{now.disconnected_sessions:,} disconnected",
        "streams": f"{now.streams:,} of {limits.max_streams:,}, {rate('frames'):,.0f} frames/s; "
        f"models: {', '.join(model.name for model in server.models) or 'none'}",
        "rates": f"{rate('commands'):,.0f} commands/s, {rate('received_bytes') / 1e6:,.1f} MB/s "
        f"in, {rate('sent_bytes') / 1e6:,.1f} MB/s out",
    }
