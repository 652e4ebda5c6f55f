"""The host memory of sessions' messages that wait: to run, or for their receipt."""

from seqwire._shared.wire import UPLOAD_WINDOW_BYTES
from seqwire.errors import OutOfMemoryError
from seqwire_server.backends import host

HOST_SHARE = 4  # One part in so many of the available memory, which a CPU's tensors leave free.
LIGHT_BYTES = 1 << 20  # A session with no more than this is never ended for it.
WINDOWS, LEAST_WINDOW_BYTES = 64, 256 << 10


class Backlog:
    """
    Attributes:
        window_bytes: what gRPC may buffer of each call, which nothing can count.
    """

    def __init__(self) -> None:
        self._limit_bytes, self._size_bytes = host.available_bytes() // HOST_SHARE, 0
        window_bytes = max(self._limit_bytes // WINDOWS, LEAST_WINDOW_BYTES)
        self.window_bytes = min(window_bytes, UPLOAD_WINDOW_BYTES)

    def change(self, before: int, after: int) -> None:
        """Count a session's part anew. Raises if it has grown beyond the limit of all."""
        self._size_bytes += after - before
        if self._size_bytes > self._limit_bytes and after > max(before, LIGHT_BYTES):
            raise OutOfMemoryError(
                f"all sessions' messages in flight fill their {self._limit_bytes >> 20:,} MiB of "
                "the server's host memory. Move large tensors from fewer clients at a time"
            )
