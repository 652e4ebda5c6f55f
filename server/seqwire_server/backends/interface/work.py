"""A call's work on the device, apart from its checks and its arithmetic on the host."""

from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.operations.parameters import Array
from seqwire_server.backends.interface.arrays import Arrays

Table: TypeAlias = NDArray[np.int64]


class Work(NamedTuple):
    """Launches that read what changes between steps from a table, so that a graph can hold them.

    Attributes:
        launch: takes the table on the device and the operands, and returns arrays that begin with
            the results. It may be called again. Of an operand it reads only the rows that the
            table counts, since a graph's has room for a whole bucket.
        table: sizes, lengths, labels, random keys and rates.
        key: two works of one layer with the same key have the same launches. None if no graph can
            hold them.
        room: the longest that a table of this key can be, if they differ.
    """

    launch: Callable[..., tuple[Array, ...]]
    table: Table | None = None
    key: Hashable = None
    room: int = 0

    def run(self, backend: Arrays, *operands: Array) -> tuple[Array, ...]:
        return self.launch(None if self.table is None else backend.from_host(self.table), *operands)


def signed(key: int) -> int:
    """A random key as a table holds it."""
    return key - (key >> 63 << 64)
