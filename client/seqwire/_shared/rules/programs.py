"""What a program may hold."""

from seqwire._shared.rules.checks import unsupported

RECORDABLE = (
    *("zeros", "copy", "cast", "arithmetic", "matmul", "concatenate", "matrix_call"),
    *("layer_forward", "layer_backward", "rnn_forward", "rnn_backward", "ctc_loss"),
    "optimizer_step",
)
MAX_COMMANDS = 100_000
MAX_BYTES = 64 << 20


def check_recordable(name: str | None) -> str:
    if name not in RECORDABLE:
        expected = "one that can be recorded; do this before or after the block"
        expected += ", or give a reduction resident=True" * (name == "read")
        raise unsupported("command", name or "unknown", expected)
    return name


def check_size(commands: int, size_bytes: int) -> None:
    if commands > MAX_COMMANDS or size_bytes > MAX_BYTES:
        got = f"{commands} commands in {size_bytes} bytes"
        raise unsupported("program", got, f"at most {MAX_COMMANDS} in {MAX_BYTES}")
