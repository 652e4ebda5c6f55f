"""What a backend provides."""

from seqwire._shared.operations.parameters import Array
from seqwire_server.backends.interface.arrays import NUMPY_DTYPES, Pending, Replay, wide_dtype
from seqwire_server.backends.interface.backend import Backend, Slot, Updater

__all__ = ["NUMPY_DTYPES", "Array", "Backend", "Pending", "Replay", "Slot", "Updater", "wide_dtype"]
