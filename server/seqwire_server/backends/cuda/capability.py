"""Which GPUs are supported. A compute capability is written as NVRTC does: 75 is 7.5."""

import os

from seqwire._shared.checks import invalid, unsupported
from seqwire.errors import UnsupportedError

# With the bytes of shared memory that a block may have. The tests compile every kernel for each.
SUPPORTED = {
    75: 64 << 10,  # T4
    80: 163 << 10,  # A100
    86: 99 << 10,  # A10, RTX 30
    89: 99 << 10,  # L4, L40, RTX 40
    90: 227 << 10,  # H100, H200
    100: 227 << 10,  # B200
    103: 227 << 10,  # B300
    120: 99 << 10,  # RTX 50
}
LOWEST = min(SUPPORTED)


def forced() -> int | None:
    """For tests, $SEQWIRE_CAPABILITY has a newer GPU take the paths of an older one."""
    if not (text := os.environ.get("SEQWIRE_CAPABILITY")):
        return None
    if text not in (older := [str(each) for each in SUPPORTED if each < 90]):
        raise invalid("$SEQWIRE_CAPABILITY", repr(text), f"one of {', '.join(older)}")
    return int(text)


def in_effect(actual: int) -> int:
    """The capability by which to choose kernels."""
    if actual < LOWEST:
        raise UnsupportedError(
            f"its compute capability is {actual / 10}, and seqwire needs {LOWEST / 10} or later"
        )
    return min(actual, forced() or actual)


def check_factors(dtype: str) -> None:
    """Of a matrix product before Ampere. seqwire's own kernels convert bfloat16 in software."""
    if dtype == "bfloat16":
        expected = "float16 or float32, since products in bfloat16 need compute capability 8.0"
        raise unsupported("dtype", dtype, expected)


def shared_limit(actual_bytes: int) -> int:
    return min(actual_bytes, SUPPORTED[older]) if (older := forced()) else actual_bytes
