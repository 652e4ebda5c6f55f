"""Making, copying, joining and multiplying tensors."""

import itertools
import math
from typing import Annotated, Any, TypeAlias

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import DTYPES, ITEM_BYTES, Described, Shape, Typed, invalid
from seqwire._shared.operations.formulas import into
from seqwire._shared.operations.matrix.members import identity
from seqwire._shared.operations.parameters import (
    OUT,
    Array,
    Flag,
    Floats,
    Integer,
    Parameter,
    Precision,
    Real,
    Result,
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


def _filled(shape: Shape, value: Typed, dtype: str) -> list[Described]:
    checks.expands_to("value", value, checks.valid_shape("shape", shape))
    return [Described(shape, dtype)]


@operation(rule=_filled, primitives_only=True)
def full(
    device: Primitives,
    result: Array,
    shape: Annotated[Shape, Parameter("integers")],
    value: Tensor,
    dtype: Dtype = "float32",
) -> None:
    """A tensor of `value`, which broadcasts and is cast."""
    device.copy(result, value)


def _check_copy(target: Typed, source: Typed) -> None:
    checks.expands_to("source", source, target.shape)


@operation(
    writes="target",
    rule=_check_copy,
    replayable=lambda resets: not resets,  # A replay would count as a write.
    after=lambda target, source, resets: target.note_copy(source, resets),
)
def copy(device: Primitives, target: Tensor, source: Tensor, resets: Flag = False) -> None:
    """target = source, which broadcasts. After `resets`, optimisers skip that gradient."""
    device.xp.copyto(target, source)


@operation(
    results={"result": Result()},
    writes="out",
    rule=lambda source, dtype, out: into(out, Described(source.shape, dtype)),
    primitives_only=True,
)
def cast(
    device: Primitives,
    result: Array,
    source: Tensor,
    dtype: Dtype,
    out: Annotated[Array, OUT] = None,
) -> None:
    """A dense copy, as `dtype`. Floats become integers by rounding towards zero."""
    device.copy(result if out is None else out, source)


def _as_other_type(source: Typed, dtype: str) -> list[Described]:
    return [Described((-(-checks.nbytes(source.shape, source.dtype) // ITEM_BYTES[dtype]),), dtype)]


@operation(rule=_as_other_type, scratch=lambda source: checks.nbytes(source.shape, source.dtype))
def bitcast(device: Primitives, result: Array, source: Tensor, dtype: Dtype) -> None:
    """The source's bytes in row-major order, as a vector of `dtype`. Zeros complete the last."""
    if source.size:
        result[-1:].fill(0)
        given = device.xp.ascontiguousarray(source).reshape(-1).view(np.uint8)
        device.xp.copyto(result.view(np.uint8)[: len(given)], given)


def _check_range(count: int, dtype: str, start: float, step: float) -> list[Described]:
    checks.integer("count", count, 0)
    if dtype not in checks.FLOATS and not (start.is_integer() and step.is_integer()):
        raise invalid("start and step", (start, step), f"whole numbers, for {dtype}")
    return [Described((count,), dtype)]


@operation(rule=_check_range, scratch=lambda count: 16 * count)
def arange(
    device: Primitives,
    result: Array,
    count: Integer,
    dtype: Annotated[str, choice(*checks.NUMBERS)] = "int64",
    start: Real = 0.0,
    step: Real = 1.0,
) -> None:
    """start + n * step for n from 0 to before `count`, computed in float64."""
    device.xp.copyto(result, start + step * device.xp.arange(count, dtype=np.float64), "unsafe")


def _product(a: Typed, b: Typed, bias: Typed | None = None) -> list[Described]:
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
    shape = checks.valid_shape("result.shape", batch + a.shape[-2:-1] + columns)
    if bias is not None:
        checks.expands_to("bias", bias, shape)
    return [Described(shape, a.dtype)]


def _product_scratch(a: Typed, b: Typed) -> int:
    """The CPU widens 16-bit tensors, and a GPU copies a factor whose strides are irregular."""
    shape, dtype = _product(a, b)[0].shape, checks.sum_dtype(a.dtype)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    factors = [(*batch, *x.shape[-2:]) if x.shape[:-2] else x.shape for x in (a, b)]
    is_half = dtype != a.dtype
    copies = [*factors * (is_half or len(batch) > 1), *[shape] * is_half]
    return sum(checks.nbytes(each, dtype) for each in copies)


def _product_flops(a: Typed, b: Typed) -> int:
    return 2 * math.prod(_product(a, b)[0].shape) * a.shape[-1]


@operation(rule=_product, scratch=_product_scratch, flops=_product_flops, primitives_only=True)
def matmul(
    device: Primitives,
    result: Array,
    a: Floats,
    b: Floats,
    bias: Floats = None,
    precision: Precision = "exact",
) -> None:
    """a @ b + bias, by NumPy's rule for the axes. Sums are float32, or float64 for float64."""
    if bias is not None or not a.shape[-1]:
        device.copy(result, 0.0 if bias is None else bias)
    if not (result.size and a.shape[-1]):
        return
    if b.ndim == 1:
        b, result = b[:, None], result[..., None]
    if a.ndim == 1:
        a, result = a[None], result[..., None, :]
    if b.ndim == 2 and a.flags.c_contiguous:
        a, result = a.reshape(-1, len(b)), result.reshape(-1, b.shape[1])
    if batch := result.shape[:-2]:
        a, b = (device.xp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
    device.multiply(result, a, b, 1.0, float(bias is not None), precision == "fast")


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


def _joins_by_copies(parts: list[Typed], axis: int) -> bool:
    """Many parts with gaps would take a launch each. CuPy takes one, but uploads a table."""
    return len(parts) <= 8 or math.prod(parts[0].shape[:axis]) == 1


def _concatenate_on_cuda(device: Primitives, result: Array, parts: list[Array], axis: int) -> None:
    if not _joins_by_copies(parts, axis):
        device.xp.concatenate(parts, axis, out=result)
        return
    before, ends = (slice(None),) * (axis % result.ndim), [0]
    ends += itertools.accumulate(part.shape[axis] for part in parts)
    places = [result[(*before, slice(*pair))] for pair in itertools.pairwise(ends)]
    device.each(identity, places, parts)


@operation(
    rule=_joined, cuda=_concatenate_on_cuda, replayable=_joins_by_copies, primitives_only=True
)
def concatenate(
    device: Primitives,
    result: Array,
    parts: Annotated[list[Any], Parameter("tensors", None, DTYPES)],
    axis: Integer = 0,
) -> None:
    """The parts joined along an axis. Their other axes agree."""
    device.xp.concatenate(parts, axis, out=result)
