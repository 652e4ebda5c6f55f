"""Running sums and the like along an axis."""

import math
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import Described, Typed
from seqwire._shared.operations.matrix.members import identity
from seqwire._shared.operations.parameters import Array, Integer, Numbers, choice
from seqwire._shared.operations.primitives import Primitives
from seqwire._shared.operations.table import operation

# Takes the device, dense terms [outer, length, inner], a key of `_UFUNCS`, and None or a sorted
# key for each position. It leaves the running results in the terms. With keys, each run of equal
# ones starts afresh, and only its last result counts.
Accumulate: TypeAlias = Callable[[Primitives, Array, str, Array], None]

# In the order of scan.cu's `Combine`.
_UFUNCS: dict[str, Any] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "logsumexp": np.logaddexp,
}
_GROUP = 64  # As in scan.cu.


def accumulate_on_cpu(device: Primitives, terms: Array, combine: str, keys: Array) -> None:
    if keys is None:
        _UFUNCS[combine].accumulate(terms, 1, out=terms)
        return
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    terms[:, np.append(starts[1:], len(keys)) - 1] = _UFUNCS[combine].reduceat(terms, starts, 1)


def accumulate_on_cuda(device: Primitives, terms: Array, combine: str, keys: Array) -> None:
    """CuPy has only sums and products, and the order of its additions varies from run to run."""
    outer, length, inner = terms.shape
    strides = [_GROUP**level for level in range(8) if 2 * _GROUP**level <= length]

    def launch(kernel: str, stride: int, threads: int) -> None:
        given = outer, length, inner, stride, [*_UFUNCS].index(combine), keys, terms
        device.launch("scan.cu", kernel, terms, -(-outer * threads * inner // 256), 256, *given)

    for stride in strides:
        launch("scan_groups", stride, -(-(length // stride) // _GROUP))
    for stride in reversed(strides):
        if length // stride > _GROUP:
            launch("carry", stride, length // stride)


def _scan(
    accumulate: Accumulate, device: Primitives, result: Array, x: Array, axis: int, combine: str
) -> None:
    if x.size:
        terms = device.xp.empty(x.shape, "i8" if x.dtype.kind == "i" else "f8")
        device.elementwise(identity, terms, x)
        lines = terms.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
        accumulate(device, lines, combine, None)
        device.elementwise(identity, result, terms)


def _check(x: Typed, axis: int, combine: str) -> list[Described]:
    checks.axis("axis", axis, x.shape)
    if combine == "logsumexp":
        checks.has_dtype("x", x, *checks.FLOATS)
    return [Described(x.shape, x.dtype)]


@operation(
    rule=_check,
    scratch=lambda x: checks.nbytes(x.shape, "float64"),
    cuda=lambda device, result, x, axis, combine: _scan(
        accumulate_on_cuda, device, result, x, axis, combine
    ),
)
def scan(
    device: Primitives,
    result: Array,
    x: Numbers,
    axis: Integer = -1,
    combine: Annotated[str, choice(*_UFUNCS)] = "sum",
) -> None:
    """Each element combined with all before it along `axis`, in float64 or int64."""
    _scan(accumulate_on_cpu, device, result, x, axis, combine)
