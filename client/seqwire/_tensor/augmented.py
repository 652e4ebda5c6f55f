"""`array += tensor`, where the array is NumPy's or PyTorch's.

The array declines, so that `array + tensor` can be computed on the server, and Python calls the
same reflected method for both. Only the caller's instruction tells them apart. `__array_ufunc__`
would too, but could not tell `array + tensor` from `np.add(array, tensor)`, which gives an array.
"""

import dis
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqwire._tensor.foreign import is_torch

_IN_PLACE: dict[bytes, Callable[[Any, Any], Any]] = {
    bytes([step.opcode, step.arg or 0]): function
    for symbol, function in [
        ("+=", operator.iadd),
        ("-=", operator.isub),
        ("*=", operator.imul),
        ("/=", operator.itruediv),
        ("@=", operator.imatmul),
    ]
    for step in dis.get_instructions(compile(f"a {symbol} b", "", "exec"))
    if step.argrepr == symbol
}


def updated(left: Any, read: Callable[[], NDArray[Any]]) -> Any:
    """Call it from a reflected operator. If that stands for an array's `+=` or its like, return
    what the array makes of the values that `read` gives. Otherwise return None."""
    if not (isinstance(left, np.ndarray) or is_torch(left)):
        return None
    caller = sys._getframe(1).f_back
    instruction = caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2] if caller else b""
    if (function := _IN_PLACE.get(instruction)) is None:
        return None
    values = read()
    return function(left, sys.modules["torch"].as_tensor(values) if is_torch(left) else values)
