"""What a staged operation's definition returns, once the host has done its part."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from seqwire._shared.checks import Described
from seqwire_server.backends import Array, Backend
from seqwire_server.backends.interface.work import Work
from seqwire_server.objects.tensors import Resource, Value


class Launch(NamedTuple):
    """The call has been checked in full, and its objects are as they will be after it.

    Attributes:
        owner: the layer or optimiser whose memory the work uses.
        run: the pass that the call makes, which is its last result.
        tape: one on the device, which the work fills, or reads if it `is_backward`.
        keeps_tape: whether that tape outlives it.
        is_loss: whether its first result is one.
        is_backward: whether a loss should set off for the host before it.
        after: what the owner notes once the work is queued on the device.
        undo: takes the host's part back, if the call is skipped after all.
    """

    work: Work
    operands: Sequence[Value | None] = ()
    owner: Resource | None = None
    run: Resource | None = None
    tape: object = None
    keeps_tape: bool = True
    is_loss: bool = False
    is_backward: bool = False
    after: Callable[[], None] | None = None
    undo: Callable[[], None] | None = None

    def arrays(
        self, backend: Backend, made: Sequence[Any], table: Array, operands: Sequence[Array]
    ) -> list[Array]:
        """Launch the work. For each result that is a tensor, return a dense array of its type that
        begins with it."""
        found = zip(self.work.launch(table, *operands), made, strict=False)
        return [_as(backend, array, each) for array, each in found]

    def now(self, backend: Backend, made: Sequence[Any]) -> list[Array]:
        """The same on its own table and operands, and in the results' shapes."""
        table = None if self.work.table is None else backend.from_host(self.work.table)
        arrays = self.arrays(backend, made, table, [each and each.array for each in self.operands])
        return [
            each and backend.first(a, each.shape) for a, each in zip(arrays, made, strict=False)
        ]


def _as(backend: Backend, array: Array, result: Described | None) -> Array:
    return result and backend.dense(backend.convert(array, result.dtype), result.dtype)
