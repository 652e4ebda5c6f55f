"""Moving rows between the padded and the packed form of a ragged batch."""

from typing import Annotated

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import Described, Typed, invalid
from seqwire._shared.operations.parameters import Array, Parameter, Tensor
from seqwire._shared.operations.primitives import Primitives
from seqwire._shared.operations.table import operation

_WARPS = 8  # Of a block.


def _check(x: Typed, rows: Typed) -> list[Described]:
    if not x.shape:
        raise invalid("x.shape", (), "at least one axis")
    return [Described(checks.valid_shape("result.shape", rows.shape + x.shape[1:]), x.dtype)]


def _scratch(x: Typed, rows: Typed) -> int:
    """Dense copies. The CPU gathers into a temporary."""
    return sum(checks.nbytes(each.shape, each.dtype) for each in (x, rows, rows, *_check(x, rows)))


def _on_cuda(device: Primitives, result: Array, x: Array, rows: Array) -> None:
    if result.size:
        sizes = rows.size, len(x), result.nbytes // rows.size
        grid = -(-rows.size // _WARPS), 32 * _WARPS
        device.launch(
            "pick_rows.cu", "pick_rows", None, *grid, *sizes, *map(device.dense, (rows, x)), result
        )


@operation(rule=_check, scratch=_scratch, cuda=_on_cuda, primitives_only=True)
def pick_rows(
    result: Array,
    x: Tensor,
    rows: Annotated[Array, Parameter("tensor", None, ("int32",), own_type=True)],
) -> None:
    """x[rows], with zeros for a row that x lacks, such as -1."""
    exists = np.asarray((rows >= 0) & (rows < len(x)))
    result[~exists] = 0
    result[exists] = x[rows[exists]]
