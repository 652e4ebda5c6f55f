"""What a program or a routine may hold."""

from seqwire._shared.checks import unsupported
from seqwire._shared.typed_commands import NAMES

MAX_COMMANDS = 100_000
MAX_BYTES = 64 << 20
MAX_ROUTINE_CALLS = 1000


def host_bytes(encoded_bytes: int, calls: int, tensors: int) -> int:
    """About what the server needs to keep calls that name so many tensors in lists."""
    return encoded_bytes + 2048 * calls + 256 * tensors


def check_recordable(name: str | None) -> str:
    if name is None or (name != "call" and name not in NAMES):
        expected = "one that can be recorded; do this before or after the block"
        expected += ", or give a reduction resident=True" * (name == "read")
        raise unsupported("command", name or "unknown", expected)
    return name


def check_size(commands: int, size_bytes: int) -> None:
    if commands > MAX_COMMANDS or size_bytes > MAX_BYTES:
        got = f"{commands} commands in {size_bytes} bytes"
        raise unsupported("program", got, f"at most {MAX_COMMANDS} in {MAX_BYTES}")
