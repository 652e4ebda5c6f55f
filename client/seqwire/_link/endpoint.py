"""Where a server is, and how a client proves who it is."""

import os
import re
from os import PathLike

import grpc

from seqwire._fork import usable_grpc
from seqwire._shared.address import asks_for_tls, malformed, to_target
from seqwire._shared.checks import invalid
from seqwire._shared.pem import read_pem
from seqwire._shared.wire import DEFAULT_ADDRESS, READ_WINDOW_BYTES, TOKEN_PATTERN, channel_options

File = str | PathLike[str]
Pems = tuple[bytes | None, bytes | None, bytes | None]  # The authority, key and certificate.

_OPTIONS = (
    *channel_options(READ_WINDOW_BYTES),
    ("grpc.enable_http_proxy", 0),  # $http_proxy would capture even loopback calls.
    ("grpc.use_local_subchannel_pool", 1),  # No other session's connection, nor its back-off.
    ("grpc.initial_reconnect_backoff_ms", 100),  # gRPC's own grows from 1 s to 120 s.
    ("grpc.max_reconnect_backoff_ms", 1000),
)


class Endpoint:
    """A server's address, and the credentials for it. Without `pems` there is no TLS."""

    def __init__(
        self, address: str, metadata: tuple[tuple[str, str], ...] = (), pems: Pems | None = None
    ) -> None:
        self.address, self.metadata, self.pems = address, metadata, pems

    def open_channel(self) -> grpc.Channel:
        with usable_grpc():
            if self.pems is None:
                return grpc.insecure_channel(self.address, _OPTIONS)
            credentials = grpc.ssl_channel_credentials(*self.pems)
            return grpc.secure_channel(self.address, credentials, _OPTIONS)

    def open_aio_channel(self) -> "grpc.aio.Channel":
        with usable_grpc():
            if self.pems is None:
                return grpc.aio.insecure_channel(self.address, _OPTIONS)
            credentials = grpc.ssl_channel_credentials(*self.pems)
            return grpc.aio.secure_channel(self.address, credentials, _OPTIONS)

    def call_metadata(self) -> tuple[tuple[str, str], ...]:
        """With a new key by which a proxy can route."""
        return *self.metadata, ("seqwire-session", os.urandom(16).hex())


def find_endpoint(
    address: str | None,
    token: str | None,
    tls: bool | None,
    ca: File | None,
    cert: File | None,
    key: File | None,
) -> Endpoint:
    """Take the arguments of `connect`, and what they leave open from the environment."""
    argument = "address" if address else "$SEQWIRE_ADDRESS"
    address = address or os.environ.get("SEQWIRE_ADDRESS") or DEFAULT_ADDRESS
    if not isinstance(address, str | bytes):
        raise malformed(argument, address)
    address = os.fsdecode(address)
    token = os.environ.get("SEQWIRE_TOKEN") if token is None else token
    if token and not (isinstance(token, str) and re.fullmatch(TOKEN_PATTERN, token.strip())):
        raise invalid("token", "malformed", "at least 16 ASCII characters, without spaces")
    metadata = (("authorization", f"Bearer {token.strip()}"),) if token else ()
    if asks_for_tls(address):
        if tls is False:
            raise invalid("tls", False, f"True or None, since the address is {address!r}")
        tls = True
    pems = _read_pems(tls, {"ca": ca, "cert": cert, "key": key})
    return Endpoint(to_target(argument, address, tls=pems is not None), metadata, pems)


def _read_pems(tls: bool | None, files: dict[str, File | None]) -> Pems | None:
    if tls is False:
        if any(files.values()):
            raise invalid("tls", False, "True or None, since certificates are given")
        return None
    files = {name: os.environ.get(f"SEQWIRE_{name.upper()}") for name in files} | {
        name: path for name, path in files.items() if path
    }
    if not (tls or any(files.values()) or _switch("SEQWIRE_TLS")):
        return None
    if bool(files["cert"]) != bool(files["key"]):
        raise invalid("key" if files["cert"] else "cert", "missing", "both cert and key, or none")
    pem = {name: read_pem(name, path) if path else None for name, path in files.items()}
    return pem["ca"], pem["key"], pem["cert"]


def _switch(variable: str) -> bool:
    value = os.environ.get(variable, "").lower()
    if value not in ("", "0", "false", "1", "true"):
        raise invalid(f"${variable}", repr(value), "1 or 0")
    return value in ("1", "true")
