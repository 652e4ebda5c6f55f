"""Keeping the host's memory in bounds, where the C library is glibc."""

import ctypes
import sys

_M_ARENA_MAX = -8  # From malloc.h.
_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_GLIBC = _LIBC if hasattr(_LIBC, "gnu_get_libc_version") else None


def share_heaps() -> None:
    """Each of gRPC's threads would get a heap, and each would grow to hold a window."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 2)


def trim_heaps() -> None:
    """Give free pages back to the system."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
