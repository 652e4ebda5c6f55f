"""`seqwire status`: a server's health, and what it is doing."""

import argparse
import sys
import time
from typing import Any

import grpc
from google.protobuf.wrappers_pb2 import Int32Value

from seqwire._link.endpoint import Endpoint, find_endpoint
from seqwire._shared.wire import SERVICE
from seqwire.errors import UnavailableError
from seqwire.v1.compute_pb2 import GetInfoResponse, Usage
from seqwire_cli.options import Option, parse_file, parse_switch, read_options

TIMEOUT_SECONDS = 5.0
SAMPLE_SECONDS = 0.25  # Over which rates are measured.
HEALTH = {0: "UNKNOWN", 1: "SERVING", 2: "NOT_SERVING", 3: "SERVICE_UNKNOWN"}

OPTIONS = (
    Option("address", "Default: $SEQWIRE_ADDRESS, else localhost:50051.", metavar="ADDRESS"),
    Option("--health", "Ask for health alone, which needs no token.", False, parse_switch, None),
    Option("--tls", "Use TLS, with the usual authorities.", False, parse_switch, None),
    Option("--ca", "Use TLS, and trust this authority.", parse=parse_file),
    Option("--cert", "A client certificate.", parse=parse_file),
    Option("--key", "Its private key.", parse=parse_file),
)


def run(given: argparse.Namespace) -> None:
    """Describe a server, and fail unless it is SERVING. A token comes from $SEQWIRE_TOKEN."""
    options = read_options(OPTIONS, given)
    wants_details = not options.pop("health")
    endpoint = find_endpoint(token=None, **options | {"tls": options["tls"] or None})
    with endpoint.open_channel() as channel:
        try:
            # The answer is one enum in field 1, which is on the wire what an Int32Value is.
            check: Any = channel.unary_unary("/grpc.health.v1.Health/Check")
            health = Int32Value.FromString(check(b"", TIMEOUT_SECONDS)).value
        except grpc.RpcError as error:
            raise UnavailableError(f"{endpoint.address}: {error.details()}") from error
        rows = [("server", endpoint.address), ("health", HEALTH.get(health, str(health)))]
        try:
            rows += _details(channel, endpoint) if wants_details else []
        except grpc.RpcError as error:
            rows.append(("details", f"withheld: {error.details()}"))
    for name, text in rows:
        print(f"{name:9}{''.join(each if each.isprintable() else '?' for each in text)}")
    sys.exit(0 if HEALTH.get(health) == "SERVING" else 1)


def _details(channel: grpc.Channel, endpoint: Endpoint) -> list[tuple[str, str]]:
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

    rows = {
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
    people = sorted(now.people, key=lambda each: (-each.memory_bytes, each.name))
    return [*rows.items(), *(("person", _describe(each)) for each in people)]


def _describe(use: Usage) -> str:
    return (
        f"{use.name}: {use.memory_bytes >> 20:,} of {use.memory_limit_bytes >> 20:,} MiB, "
        f"{use.sessions:,} of {use.max_sessions:,} sessions, {use.streams:,} of "
        f"{use.max_streams:,} streams, weight {use.weight:g}, {use.device_seconds:,.1f} s of the "
        "device"
    )
