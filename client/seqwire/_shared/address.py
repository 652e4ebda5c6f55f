"""Turning an address as people write it into a gRPC target, for both ends."""

import ipaddress
import re

from seqwire._shared.checks import invalid
from seqwire.errors import InvalidArgumentError

UNIX = "unix:"
DEFAULT_PORT = 50051
DEFAULT_TLS_PORT = 443

_SCHEME = re.compile(r"(grpcs?|https?|tcp)://", re.IGNORECASE)
_HOST_AND_PORT = re.compile(r"([\w.-]+|\[[^]]+\])\s*(?::\s*([0-9]{1,9})?)?")
_HOST_OR_SCHEME = re.compile(r"[\w.+%-]+(?:[:?#]|$)|\[")  # What any target of gRPC's opens with.
_BLANK = re.compile(r"^[\s\ufeff]+")


def asks_for_tls(address: str) -> bool:
    return _BLANK.sub("", address).lower().startswith(("grpcs://", "https://"))


def without_scheme(address: str) -> str:
    """Also without a byte-order mark, the spaces around it, or slashes behind."""
    text = _BLANK.sub("", address).rstrip()
    return text[scheme.end() if (scheme := _SCHEME.match(text)) else 0 :].rstrip("/")


def to_target(argument: str, address: str, *, tls: bool) -> str:
    """Return HOST:PORT, or one of gRPC's own forms such as unix:PATH or dns:///HOST:PORT."""
    if (text := _BLANK.sub("", address)).startswith(UNIX):
        # gRPC's server takes these for part of the path, and its client for the path's end.
        return text.replace("#", "%23").replace("?", "%3F")
    if text.startswith("unix-abstract:"):
        return text
    target = without_scheme(text)
    if _is_ipv6(target):
        target = f"[{target}]"
    if target.isdecimal():
        raise malformed(argument, address)
    if found := _HOST_AND_PORT.fullmatch(target):
        if int(found[2] or 0) > 65535:
            raise invalid(argument, repr(address), "a port of at most 65535")
        return f"{found[1]}:{found[2] or (DEFAULT_TLS_PORT if tls else DEFAULT_PORT)}"
    if _SCHEME.match(text) or not _HOST_OR_SCHEME.match(target):
        raise malformed(argument, address)
    return target


def malformed(argument: str, address: object) -> InvalidArgumentError:
    return invalid(argument, repr(address), "HOST:PORT or unix:PATH")


def _is_ipv6(text: str) -> bool:
    try:
        ipaddress.IPv6Address(text)
    except ValueError:
        return False
    return True
