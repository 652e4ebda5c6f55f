"""Whether two operands share an element."""

import numpy as np

from seqwire_server.objects.tensors import Resident

_WORK = 10_000  # The effort after which two views count as overlapping.


def overlap(a: Resident, b: Resident) -> bool:
    """Ask NumPy, with stand-ins that have the views' layouts and are never read."""
    if a.storage is not b.storage:
        return False
    base, stand_ins = np.empty(1, np.uint8), []
    for view in (a, b):
        offset, shape, strides = view.layout
        start = np.lib.stride_tricks.as_strided(base, (2,), (offset,))[1:]
        stand_ins.append(np.lib.stride_tricks.as_strided(start, shape, strides))
    try:
        return np.shares_memory(stand_ins[0], stand_ins[1], max_work=_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
