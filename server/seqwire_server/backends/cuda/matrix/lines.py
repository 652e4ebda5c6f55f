"""Launches of matrix_lines.cu."""

from collections.abc import Sequence
from typing import Any

from seqwire_server.backends.cuda.matrix.launch import (
    Launch,
    c_type,
    is_finer,
    log2_above,
    steps,
    variant,
)
from seqwire_server.backends.cuda.sources import blocks
from seqwire_server.backends.matrix.engine import Array, Formula

_MAX_HELD_BYTES = 128  # Of all inputs, in a thread's registers.


def plan_lines(formula: Formula, out: Array, inputs: Sequence["Array | float"]) -> Launch:
    first: Array = inputs[0]
    outer, inner, length = [1, *first.shape][-3:]
    outer_step, inner_step, step = [0, *steps(first)][-3:]
    order = -1 if is_finer(outer_step, inner_step) else 1
    across = is_finer((outer_step, inner_step)[::order][1], step) and length > 1

    def described(value: "Array | float") -> tuple[Any, ...]:
        if isinstance(value, float):
            return "Scalar", value
        down, along, step = [0, *steps(value)][-3:]
        return f"Lined<{c_type(value)}, {int(step == 1)}>", value, *(down, along)[::order], step

    (out_kind, *out_fields), *given = map(described, [out, *inputs])
    streams = sum(not isinstance(each, float) and each.shape[-1] > 1 for each in inputs)
    team, batch = _team(length, across, _MAX_HELD_BYTES // (max(streams, 1) * first.itemsize))
    threads = max(256, 32 * team if across else team)
    macros = {
        "Real": c_type(first),
        "OUT": out_kind,
        "BLOCK": threads,
        "TEAM": team,
        "BATCH": batch,
        "HELD": int(team * batch >= length),
        "ACROSS": int(across),
        "REDUCED": int(out.shape[-1] == 1),
    }
    outer, inner = (outer, inner)[::order]
    # Finding its place would take a team longer than one short line does.
    rounds = 8 if team * batch <= 64 and outer >= 64 else 1
    return Launch(
        variant("matrix_lines.cu", formula, [each[0] for each in given], **macros),
        blocks(blocks(outer, rounds) * inner, threads // team),
        threads,
        [
            outer,
            inner,
            length,
            rounds,
            *out_fields,
            *(field for each in given for field in each[1:]),
        ],
    )


def _team(length: int, across: bool, most_held: int) -> tuple[int, int]:
    """The threads for a line, and the elements in a batch of each."""
    size = 1 << log2_above(length)
    if across:
        return min(max(size // 8, 1), 32), min(size, 8)
    if size <= 128:  # With more each, a warp's load would touch too many cache lines.
        return max(size // 4, 1), min(size, 4)
    if size <= 2048:
        return size // 8, 8
    batch = min(16, most_held)
    return (size // batch, batch) if size // batch <= 1024 else (1024, 8)
