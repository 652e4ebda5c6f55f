"""Reading a loss without waiting for the work that was queued after it."""

import weakref

from seqwire_server.backends import Array, Backend, Pending
from seqwire_server.objects.tensors import Storage

MAX_EARLY_BYTES = 4096


class EarlyRead:
    """A training loop reads its loss after the backward pass and the update, which leave the loss
    as it is. So its copy to the host is queued ahead of them, and the client can send the next
    batch while they compute. The read is still answered in its turn, after their checks.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._loss: weakref.ref[Storage] | None = None
        self._started: tuple[int, Pending] | None = None  # A version, and its bytes.

    def expect(self, loss: Storage) -> None:
        self._loss = weakref.ref(loss) if loss.nbytes <= MAX_EARLY_BYTES else None
        self._started = None

    def start(self, array: Array = None) -> None:
        """Long work is about to be queued. `array` begins with the loss, if a graph has that."""
        if self._started is None and (loss := self._loss and self._loss()):
            source = loss.whole() if array is None else array
            self._started = loss.version, self._backend.download(source, 0, loss.nbytes)

    def find(self, storage: Storage | None) -> Pending | None:
        """All of that storage's present bytes, if they are on their way."""
        if self._started and storage and self._loss and self._loss() is storage:
            version, pending = self._started
            return pending if version == storage.version else None
        return None
