"""Launches of elementwise.cu."""

import functools
import math
from collections.abc import Sequence

from seqwire._shared.checks import Shape
from seqwire._shared.operations.parameters import Array
from seqwire._shared.operations.primitives import Formula, merged_axes
from seqwire_server.backends.cuda.primitives.launch import (
    C_TYPES,
    Form,
    Launch,
    Variant,
    computed_as,
    forms_of,
    log2_above,
    variant,
    with_steps,
)
from seqwire_server.backends.cuda.sources import blocks


def plan_elementwise(formula: Formula, out: Array, inputs: Sequence["Array | float"]) -> Launch:
    values = out, *inputs
    kernel, count, extent, strides = _plan(formula, *forms_of(values))
    return Launch(kernel, count, 256, extent + with_steps(values, strides))


@functools.lru_cache(1024)
def _plan(formula: Formula, *forms: Form) -> tuple[Variant, int, list[int], list[list[int]]]:
    (out_type, shape, _), *arrays = every = [form for form in forms if form]
    axes = merged_axes(shape, [(t.itemsize, own, strides) for t, own, strides in every])
    rank = 8 if len(axes) > 4 else max(len(axes), 1)  # Few ranks mean few kernels.
    sizes, *steps = zip(*[[1] + [0] * len(every)] * (rank - len(axes)), *axes, strict=True)
    size, strip = math.prod(shape), 8 if rank <= 2 else 4
    is_small = max(size, *(_reach(sizes, own) for own in steps)) < 2**31
    kernel = variant(
        "elementwise.cu",
        formula,
        [f"Tensor<{C_TYPES[form[0]]}>" if form else "Scalar" for form in forms[1:]],
        Real=computed_as(*(dtype for dtype, _, _ in arrays)),
        Out=C_TYPES[out_type],
        Index="unsigned" if is_small else "u64",
        Signed="int" if is_small else "i64",
        RANK=rank,
        STRIP=strip,
    )
    strides = [list(steps.pop(0)) if form else [] for form in forms]
    extent = [size, *(field for each in sizes for field in _divisor(each))]
    return kernel, blocks(size, 256 * strip), extent, strides


def _reach(sizes: Shape, steps: Shape) -> int:
    return sum([(size - 1) * abs(step) for size, step in zip(sizes, steps, strict=True)])


def _divisor(size: int) -> tuple[int, int, int]:
    shift = log2_above(size)
    return size, (((1 << shift) - size) << 32) // size + 1, shift
