"""Addresses to listen on."""

import ipaddress
import socket

import grpc

from seqwire._rules.checks import invalid
from seqwire.errors import UnavailableError

_UNIX = "unix:"


def is_private(address: str) -> bool:
    """Whether only this machine can reach the address."""
    if address.startswith(_UNIX):
        return True
    host, _ = split(address)
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def bind(server: grpc.aio.Server, address: str, tls: grpc.ServerCredentials | None) -> str:
    """Listen on the address, and return it with the port that was chosen."""
    unix = address.startswith(_UNIX)
    if unix and _answers(address.removeprefix(_UNIX)):  # gRPC would take the path over.
        raise UnavailableError(f"cannot listen on {address}: another server does")
    try:
        port = server.add_secure_port(address, tls) if tls else server.add_insecure_port(address)
    except RuntimeError as error:
        raise UnavailableError(
            f"cannot listen on {address}: it is in use, or no place on this machine"
        ) from error
    return address if unix else f"{split(address)[0]}:{port}"


def split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise invalid("the address", repr(address), "HOST:PORT or unix:PATH")
    return host, int(port)


def _answers(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        try:
            probe.connect(path)
        except OSError:
            return False
    return True
