"""seqwire's errors, as those that PyTorch scripts catch."""

import bisect
from operator import itemgetter
from typing import Any

import torch

from seqwire.errors import InvalidArgumentError, OutOfMemoryError, SeqwireError, UnsupportedError
from seqwire.torch._device.state import STATE

_KINDS: dict[type, type[Exception]] = {
    OutOfMemoryError: torch.OutOfMemoryError,
    UnsupportedError: NotImplementedError,
    InvalidArgumentError: RuntimeError,
}


def translated(error: SeqwireError, present: Any = None) -> Exception:
    """It names the ATen operation at fault: an earlier one, if the server has refused a call."""
    kind = next((_KINDS[each] for each in type(error).__mro__ if each in _KINDS), None)
    if kind is None:
        return error
    if (failed_id := STATE.link.take_failed_id()) is not None:
        history = list(STATE.history)
        index = bisect.bisect_left(history, failed_id, key=itemgetter(0))
        present = history[index][1] if index < len(history) else present
    named = kind(f"{present}: {error}" if present else str(error))
    named.__cause__ = error
    return named
