"""What a backend provides."""

from seqwire._shared.operations.parameters import Array
from seqwire_server.backends.interface.arrays import (
    NUMPY_DTYPES,
    Pending,
    Replay,
    as_rows,
    wide_dtype,
)
from seqwire_server.backends.interface.backend import Backend, RowGroups, Slot, Updater

__all__ = [
    "NUMPY_DTYPES",
    "Array",
    "Backend",
    "Pending",
    "Replay",
    "RowGroups",
    "Slot",
    "Updater",
    "as_rows",
    "wide_dtype",
]
