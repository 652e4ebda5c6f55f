"""Launches of matrix_tiles.cu and matrix_noise.cu."""

from collections.abc import Sequence
from typing import Any

from seqwire._shared.checks import Shape
from seqwire._shared.operations.matrix.members import identity
from seqwire._shared.operations.parameters import Array
from seqwire._shared.operations.primitives import Folded, Formula, Input, Noise, Picked, Reduction
from seqwire_server.backends.cuda.primitives.launch import (
    Launch,
    c_type,
    is_finer,
    log2_above,
    steps,
    variant,
)
from seqwire_server.backends.cuda.primitives.tracing import REDUCTIONS
from seqwire_server.backends.cuda.sources import blocks

MAX_PARTS = 4096  # Blocks in a reduction. A fixed number gives the same sum on every GPU.
_NOISE_STRIP = 32  # Elements for a thread.
_MIN_TRANSPOSED = 16  # Rows and columns. A narrower operand is read directly.


def plan_map(formula: Formula, out: Array, inputs: Sequence[Input], triangle: bool) -> Launch:
    if formula is identity and type(inputs[0]) is Noise and out.flags.c_contiguous and not triangle:
        return _plan_noise(out, inputs[0])
    tiles = _Tiles(out, inputs, int(triangle))
    macros = {"Real": c_type(out), "STRIP": tiles.strip, "TRIANGLE": int(triangle)}
    fields = [*tiles.tiling, out, *steps(out)[:: tiles.order], *tiles.fields]
    return Launch(
        variant("matrix_tiles.cu", formula, tiles.kinds, **macros), tiles.count, 256, fields
    )


def plan_total(
    reduction: Reduction, formula: Formula, parts: Array, inputs: Sequence[Input]
) -> Launch:
    """It fills one of `parts`, which has `MAX_PARTS`, for each block."""
    tiles = _Tiles(inputs[0], inputs, 0)
    macros = {"Real": "double", "STRIP": tiles.strip, "REDUCTION": REDUCTIONS[reduction]}
    return Launch(
        variant("matrix_tiles.cu", formula, tiles.kinds, **macros),
        min(tiles.count, MAX_PARTS),
        256,
        [*tiles.tiling, parts, 0, 1, *tiles.fields],
    )


def _plan_noise(out: Array, noise: Noise) -> Launch:
    macros = {"Real": c_type(out), "LAW": noise.law.title(), "STRIP": _NOISE_STRIP}
    kernel = variant("matrix_noise.cu", identity, [None], **macros)
    fields = [out.size, out, _signed(noise.key)]
    return Launch(kernel, blocks(out.size, 256 * _NOISE_STRIP), 256, fields)


def _signed(key: int) -> int:
    return key - (key >> 63 << 64)


class _Tiles:
    """Cuts up a matrix. `order` is -1 if the kernel is to see everything transposed."""

    def __init__(self, matrix: Array, inputs: Sequence[Input], triangle: int) -> None:
        self.order = -1 if is_finer(*steps(matrix)) else 1
        rows, cols = matrix.shape[:: self.order]
        self._may_transpose = min(rows, cols) >= _MIN_TRANSPOSED
        self.kinds: list[str] = []
        self.fields: list[Any] = []
        for each in inputs:
            kind, *fields = self._input(each, matrix.shape)
            self.kinds.append(kind)
            self.fields += fields
        transposes = any(kind.startswith("Transposed") for kind in self.kinds)
        lanes_log2 = 6 if transposes else min(log2_above(cols), 8)
        across = blocks(cols, 1 << lanes_log2)
        # Long strips of many operands take so many registers that too few blocks run at once.
        loaded = sum(kind.startswith(("Direct", "Picked")) for kind in self.kinds)
        self.strip = 8 if loaded >= 3 and not transposes else 16
        self.count = across * blocks(rows, 256 * self.strip >> lanes_log2)
        self.tiling = rows, cols, lanes_log2, across, self.count, triangle * self.order

    def _input(self, value: Input, shape: Shape) -> tuple[Any, ...]:
        """Its C++ type, then its fields."""
        order = self.order
        match value:
            case float() | int():
                return "Scalar", float(value)
            case Noise(law, key):
                return f"Noise<{law.title()}>", _signed(key), *(shape[1], 1)[::order]
            case Picked(array, rows, cols):
                tables = (rows, cols)[::order]
                given = ", ".join(str(int(table is not None)) for table in tables)
                return f"Picked<{c_type(array)}, {given}>", array, *steps(array)[::order], *tables
            case Folded(array):
                kind = f"Folded<{c_type(array)}>"
                return kind, array, *steps(array)[::order], *array.shape[::order]
        down, across = steps(value)[::order]
        transposed = self._may_transpose and across and is_finer(down, across)
        kind = "Transposed" if transposed else "Direct" if down else "Flat"
        return f"{kind}<{c_type(value)}>", value, down, across
