"""The parts of structured operands. Each check returns the operand's shape."""

from collections.abc import Sequence

from seqwire._shared.checks import (
    INTEGERS,
    MAX_PARTS,
    PRECISIONS,
    Shape,
    Sizes,
    Typed,
    fit,
    has_dtype,
    integer,
    invalid,
)


def sparse(rows: Typed, cols: Typed, values: Typed, shape: Shape) -> Shape:
    sizes: Sizes = {}
    for name, part in [("rows", rows), ("cols", cols), ("values", values)]:
        has_dtype(name, part, *(PRECISIONS if part is values else INTEGERS))
        fit(name, part.shape, "N", sizes)
    if len(shape) != 2:
        raise invalid("shape", shape, "a number of rows and one of columns")
    return tuple(integer("shape", size, 0) for size in shape)


def block_diagonal(blocks: Sequence[Typed]) -> Shape:
    integer("len(blocks)", len(blocks), 1, MAX_PARTS)
    for index, block in enumerate(blocks):
        has_dtype(f"blocks[{index}]", block, *((blocks[0].dtype,) if index else PRECISIONS))
        fit(f"blocks[{index}]", block.shape, "RC", {})
    return sum(block.shape[0] for block in blocks), sum(block.shape[1] for block in blocks)


def square(a: Typed) -> Shape:
    has_dtype("a", a, *PRECISIONS)
    fit("a", a.shape, "RR", {})
    return a.shape
