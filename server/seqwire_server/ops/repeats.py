"""Matrix calls that a session has made before.

A network written with matrix members makes the same calls on the same matrices at every step. If
the bytes of a call and the tensors behind its handles are the same, so are its checks and its
launches, and the server goes straight to those.
"""

import weakref
from collections.abc import Callable

from seqwire_server.ops.values import Resource, Storage

MAX_REPEATS = 4096  # In a session.
MAX_CALL_BYTES = 512


class Repeat:
    """The first tensor is the one that is written. None of them is kept alive."""

    __slots__ = ("_steps", "_tensors")

    def __init__(self, tensors: dict[int, Storage], steps: list[Callable[[], None]]) -> None:
        self._tensors = [(handle, weakref.ref(storage)) for handle, storage in tensors.items()][
            ::-1
        ]
        self._steps = steps

    def run(self, find: Callable[[int], Resource | None]) -> bool:
        """Do the call again, unless a handle has been freed or names another tensor now."""
        for handle, reference in self._tensors:
            if (storage := reference()) is None or find(handle) is not storage:
                return False
        for step in self._steps:
            step()
        storage.version += 1  # type: ignore[union-attr]
        return True
