"""Keeping the host's memory in bounds, where the C library is glibc."""

import ctypes
import platform

_M_ARENA_MAX = -8  # From malloc.h.
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def share_heaps() -> None:
    """Each of gRPC's threads would get a heap, and each would grow to hold a window."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 2)


def trim_heaps() -> None:
    """Give free pages back to the system."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
