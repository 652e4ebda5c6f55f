"""Making, copying, joining and multiplying tensors."""

from typing import Annotated, Any, TypeAlias

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import DTYPES, Described, Shape, Typed, invalid
from seqwire._shared.operations.parameters import (
    Array,
    Flag,
    Floats,
    Integer,
    Parameter,
    Tensor,
    choice,
)
from seqwire._shared.operations.primitives import Primitives
from seqwire._shared.operations.table import operation

Dtype: TypeAlias = Annotated[str, choice(*DTYPES)]


@operation(
    rule=lambda shape, dtype: [Described(checks.valid_shape("shape", shape), dtype)],
    after=lambda result: result.note_reset(),
)
def zeros(
    result: Array, shape: Annotated[Shape, Parameter("integers")], dtype: Dtype = "float32"
) -> None:
    """A tensor of zeros."""
    result.fill(0)


def _check_copy(target: Typed, source: Typed) -> None:
    pairs = zip(source.shape[::-1], target.shape[::-1], strict=False)
    if len(source.shape) > len(target.shape) or any(own not in (1, to) for own, to in pairs):
        raise invalid("source.shape", source.shape, f"one that broadcasts to {target.shape}")


@operation(
    writes="target",
    rule=_check_copy,
    replayable=lambda resets: not resets,  # A replay would count as a write.
    after=lambda target, source, resets: target.note_copy(source, resets),
)
def copy(device: Primitives, target: Tensor, source: Tensor, resets: Flag = False) -> None:
    """target = source, which broadcasts. After `resets`, optimisers skip that gradient."""
    device.xp.copyto(target, source)


@operation(rule=lambda source, dtype: [Described(source.shape, dtype)])
def cast(device: Primitives, result: Array, source: Tensor, dtype: Dtype) -> None:
    """A dense copy, as `dtype`. Floats become integers by rounding towards zero."""
    device.xp.copyto(result, source, "unsafe")


def _product(a: Typed, b: Typed) -> list[Described]:
    for name, factor in (("a", a), ("b", b)):
        if not factor.shape:
            raise invalid(f"{name}.shape", (), "at least one axis")
    rows, columns = (b.shape[0], ()) if len(b.shape) == 1 else (b.shape[-2], b.shape[-1:])
    if rows != a.shape[-1]:
        raise invalid("b.shape", b.shape, f"{a.shape[-1]} rows, to multiply {a.shape}")
    pairs = zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)
    if any(left != right and 1 not in (left, right) for left, right in pairs):
        raise invalid("b.shape", b.shape, f"leading axes that broadcast with {a.shape[:-2]}")
    batch = checks.broadcast("b.shape", b.shape[:-2], a.shape[:-2])
    return [
        Described(checks.valid_shape("result.shape", batch + a.shape[-2:-1] + columns), a.dtype)
    ]


def _widened(a: Typed, b: Typed) -> int:
    shapes = (a.shape, b.shape, _product(a, b)[0].shape) if checks.ITEM_BYTES[a.dtype] == 2 else ()
    return sum(checks.nbytes(shape, "float32") for shape in shapes)


@operation(rule=_product, scratch=_widened, replayable=False)  # CuPy's product cannot be captured.
def matmul(device: Primitives, result: Array, a: Floats, b: Floats) -> None:
    """a @ b, by NumPy's rule for the axes. Sums are float32, or float64 for float64."""
    if not (a.size and b.size):
        result.fill(0)
    elif a.itemsize == 2:
        result[...] = device.xp.matmul(a.astype(np.float32), b.astype(np.float32))
    elif min(a.ndim, b.ndim) == 1:
        result[...] = device.xp.matmul(a, b)
    else:
        device.xp.matmul(a, b, out=result)


def _joined(parts: list[Typed], axis: int) -> list[Described]:
    if not (first := parts[0].shape):
        raise invalid("parts[0].shape", (), "at least one axis")
    axis = checks.axis("axis", axis, first)
    before, after = first[:axis], first[axis + 1 :]
    for index, shape in enumerate(part.shape for part in parts):
        if len(shape) != len(first) or shape[:axis] != before or shape[axis + 1 :] != after:
            raise invalid(f"parts[{index}].shape", shape, f"{first} on every axis but {axis}")
    shape = (*before, sum(part.shape[axis] for part in parts), *after)
    return [Described(checks.valid_shape("result.shape", shape), parts[0].dtype)]


@operation(rule=_joined, replayable=False)  # CuPy uploads a table of the parts.
def concatenate(
    device: Primitives,
    result: Array,
    parts: Annotated[list[Any], Parameter("tensors", None, DTYPES)],
    axis: Integer = 0,
) -> None:
    """The parts joined along an axis. Their other axes agree."""
    device.xp.concatenate(parts, axis, out=result)
