"""Turning answers into a response, once the device has finished them."""

from concurrent.futures import Future, ThreadPoolExecutor

from seqwire._shared.framing import join
from seqwire_server.sessions import Answer, until

# A long read keeps the loop busy with gRPC's own copies. From this size on, ours is a helper's.
HELPED_BYTES = 2 << 20

_HELPER = ThreadPoolExecutor(1, "seqwire-replies")


class Response:
    """The answers of one turn, on their way to being a serialised SessionResponse."""

    def __init__(self, answers: list[Answer]) -> None:
        self._answers = answers
        self._joined: Future[bytes] | None = None

    def prepare(self) -> None:
        """If it is long, encode it while those before it are written."""
        is_long = self._answers[-1].size_bytes >= HELPED_BYTES
        if is_long and self._joined is None and all(answer.ready() for answer in self._answers):
            self._joined = _HELPER.submit(join, self._pieces())

    async def encode(self) -> bytes:
        """The loop and the device's other work go on meanwhile."""
        if self._joined is not None and not self._joined.cancel():
            return self._joined.result()  # It has begun, so it ends sooner than a copy here would.
        for answer in self._answers:
            await until(answer.ready)
        return b"".join(self._pieces())

    def _pieces(self) -> list[bytes | memoryview]:
        return [piece for answer in self._answers for piece in answer.encode()]
