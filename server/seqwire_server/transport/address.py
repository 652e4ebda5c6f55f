"""Addresses to listen on."""

import ipaddress
import socket
from urllib.parse import unquote_to_bytes

import grpc

from seqwire._shared.address import UNIX, malformed
from seqwire.errors import UnavailableError


def is_private(address: str) -> bool:
    """Whether only this machine can reach the address."""
    if address.startswith(UNIX):
        return True
    host, _ = split(address)
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def bind(server: grpc.aio.Server, address: str, tls: grpc.ServerCredentials | None) -> str:
    """Listen on the address, and return it with the port that was chosen."""
    unix = address.startswith(UNIX)
    if unix and _answers(address.removeprefix(UNIX)):  # gRPC would take the path over.
        raise UnavailableError(f"cannot listen on {address}: another server does")
    try:
        port = server.add_secure_port(address, tls) if tls else server.add_insecure_port(address)
    except RuntimeError as error:
        why = (
            "its folder is missing or not writable, or its path is longer than about 100 bytes"
            if unix
            else "the port is in use or needs root, or the host is not this machine"
        )
        raise UnavailableError(f"cannot listen on {address}: {why}") from error
    return address if unix else f"{split(address)[0]}:{port}"


def split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise malformed("the address", address)
    return host, int(port)


def _answers(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        try:
            probe.connect(unquote_to_bytes(path))  # As gRPC reads it.
        except OSError:
            return False
    return True
