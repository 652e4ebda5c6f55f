"""Tuning the server's own allocator, where the C library is glibc."""

import ctypes
import sys

import numpy as np

_M_ARENA_MAX = -8  # From malloc.h.
_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_GLIBC = _LIBC if hasattr(_LIBC, "gnu_get_libc_version") else None


def keep_chunks_on_the_heap() -> None:
    """Stop glibc from mapping, and so faulting in, fresh pages for every chunk.

    It raises its thresholds for that to the largest block freed so far, up to 32 MiB. Uploads run
    at 2.0 GB/s with this, and 1.6 without.
    """
    np.empty(16 << 20, np.uint8)


def share_heaps() -> None:
    """Each of gRPC's threads would get a heap, and each would grow to hold a window."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 2)


def trim_heaps() -> None:
    """Give free pages back to the system."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
