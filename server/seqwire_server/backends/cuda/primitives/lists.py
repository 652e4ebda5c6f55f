"""Launches of lists.cu."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from seqwire._shared.operations.parameters import Array
from seqwire._shared.operations.primitives import Formula, Reduction, merged_axes
from seqwire_server.backends.cuda.primitives.elementwise import plan_elementwise
from seqwire_server.backends.cuda.primitives.launch import C_TYPES, Launch, computed_as, variant
from seqwire_server.backends.cuda.primitives.tracing import REDUCTIONS
from seqwire_server.backends.cuda.sources import blocks

CAPACITY = 48  # Tensors. The addresses of eight lists then fit a kernel's 4 KiB of arguments.
BLOCK_ELEMENTS = 2048


def plan_each(
    formula: Formula, outs: Sequence[Array], columns: Sequence[Sequence[Array]]
) -> Iterator[Launch]:
    """Tensors that the kernel cannot walk in step have a launch each."""
    groups = defaultdict(list)
    for row in zip(outs, *columns, strict=True):
        if not (out := row[0]).size:
            continue
        if all(x.flags.c_contiguous and (x.shape == out.shape or not x.ndim) for x in row):
            groups[tuple([(x.dtype, int(x.ndim > 0)) for x in row])].append(row)
        else:
            yield plan_elementwise(formula, out, row[1:])
    for kinds, rows in groups.items():
        yield from _launches(formula, kinds, rows, [row[0].size for row in rows], ())


def plan_totals(
    reduction: Reduction, formula: Formula, pairs: Sequence[tuple[Array, Array]], *numbers: float
) -> Iterator[Launch]:
    """Each pair is a number for each block, and a tensor without gaps. Those have one type."""
    kinds, sizes = [(x.dtype, 1) for x in pairs[0]], [x.size for _, x in pairs]
    return _launches(formula, kinds, pairs, sizes, numbers, REDUCTION=REDUCTIONS[reduction])


def has_no_gaps(array: Array) -> bool:
    """Whether its elements fill the memory from its address on, in any order."""
    if array.flags.c_contiguous:
        return True
    axes = merged_axes(array.shape, [(array.itemsize, array.shape, array.strides)])
    return axes == [[array.size, 1]]


def _launches(
    formula: Formula,
    kinds: Sequence[tuple[Any, int]],
    rows: Sequence[Sequence[Array]],
    sizes: list[int],
    numbers: Sequence[float],
    **macros: object,
) -> Iterator[Launch]:
    (out_type, _), *given = kinds
    kernel = variant(
        "lists.cu",
        formula,
        [f"Listed<{C_TYPES[dtype]}, {step}>" for dtype, step in given] + ["Scalar"] * len(numbers),
        Real=computed_as(*(dtype for dtype, _ in given)),
        Out=C_TYPES[out_type],
        CAPACITY=CAPACITY,
        STRIP=BLOCK_ELEMENTS // 256,
        **macros,
    )
    for start in range(0, len(rows), CAPACITY):
        own = sizes[start : start + CAPACITY]
        *firsts, end = itertools.accumulate((blocks(n, BLOCK_ELEMENTS) for n in own), initial=0)
        spare = CAPACITY - len(own)
        fields: list[Any] = [*own, *[0] * spare, *firsts, *[end] * spare]
        for column in zip(*rows[start : start + CAPACITY], strict=True):
            fields += *column, *[None] * spare
        yield Launch(kernel, end, 256, [*fields, *map(float, numbers)])
