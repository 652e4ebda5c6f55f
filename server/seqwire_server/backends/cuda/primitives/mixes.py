"""Launches of matrix_mix_rows.cu, matrix_mix_columns.cu and matrix_mix_ranges.cu."""

from collections.abc import Sequence

from seqwire._shared.operations.parameters import Array
from seqwire._shared.operations.primitives import Formula, Selection
from seqwire_server.backends.cuda.primitives.launch import (
    Launch,
    c_type,
    is_finer,
    log2_above,
    steps,
    variant,
)
from seqwire_server.backends.cuda.sources import blocks

_LONG_LIST = 16  # Terms, on average.
_SLICE_BYTES = 64 << 10  # What a block stages, if several are to share a multiprocessor.
_COLUMN_THREADS = 512


def is_worth_transposing(source: Array, selection: Selection) -> bool:
    """Whether a source that runs across memory is read so often, and so out of order, that it
    is quicker to transpose it first."""
    scattered = selection.sources is not None and selection.terms >= _LONG_LIST * len(source)
    return scattered and source.shape[1] >= 32 and is_finer(*steps(source))


def plan_mix(
    formula: Formula,
    target: Array,
    source: Array,
    selection: Selection,
    scalars: Sequence[float],
    shared_limit: int,
) -> Launch:
    count, width = selection.entries, target.shape[1]
    tables = selection.starts, selection.stops, selection.sources, selection.targets
    fields = [
        *(width, len(source), count, *tables, selection.weights),
        *(target, *steps(target), source, *steps(source), *scalars),
    ]
    inputs = [None, None, *["Scalar"] * len(scalars)]
    macros = {
        "Real": c_type(target),
        "Index": c_type(next(table for table in tables if table is not None)),
        "LISTS": int(selection.starts is not None),
        "WEIGHTED": int(selection.weights is not None),
    }
    long = selection.terms >= _LONG_LIST * count

    if width == 1 or not is_finer(*steps(source)):
        lanes = 1 << min(log2_above(blocks(width, 8)), 5 if long else 8)
        lanes = max(lanes, min(1 << log2_above(width), 32))
        strip = 8 if width > lanes else 1
        dense = int(steps(target)[1] == steps(source)[1] == 1)
        kernel = variant(
            "matrix_mix_rows.cu", formula, inputs, **macros, LANES=lanes, STRIP=strip, DENSE=dense
        )
        return Launch(
            kernel, blocks(count, 256 // lanes) * blocks(width, lanes * strip), 256, fields
        )

    team = 8 if long else 4 if selection.terms >= 4 * count else 1
    if selection.sources is None and selection.weights is None:
        threads = min(256, 32 * blocks(count * team, 32))
        macros |= {"TEAM": team, "SLICE": 8, "AHEAD": 4 if long and source.itemsize == 4 else 2}
        kernel = variant("matrix_mix_ranges.cu", formula, inputs, **macros)
        return Launch(kernel, blocks(width, 8) * blocks(count * team, threads), threads, fields)

    # Staging reads all of the source, which pays only if much of it is wanted, and out of order.
    line_bytes = len(source) * source.itemsize
    scattered = selection.sources is not None and 8 * selection.terms >= len(source)
    staged = scattered and line_bytes <= shared_limit
    size = next((size for size in (4, 2) if not staged or size * line_bytes <= _SLICE_BYTES), 1)
    shared_bytes = size * line_bytes if staged else 0
    threads = min(_COLUMN_THREADS, 32 * blocks(count * team, 32))
    sets = 1 if staged else blocks(count * team, 8 * threads)
    kernel = variant(
        "matrix_mix_columns.cu",
        formula,
        inputs,
        **macros,
        TEAM=team,
        SLICE=size,
        STAGED=int(staged),
    )
    return Launch(kernel, blocks(width, size) * sets, threads, fields, shared_bytes)
