"""Copies and fills."""

from typing import Annotated, Any, TypeAlias

import numpy as np

from seqwire._shared.checks import Sizes, integer, invalid
from seqwire._shared.operations.matrix.members import (
    KC,
    RC,
    RR,
    N,
    R,
    dense,
    identity,
    member,
    taken,
)
from seqwire._shared.operations.matrix.selection import gathering
from seqwire._shared.operations.matrix.structures import Blocks, Sparse
from seqwire._shared.operations.parameters import Array, Integer, Real, Scope
from seqwire._shared.operations.primitives import Noise, Primitives

Converted: TypeAlias = Annotated[Array, dense("RC", own_type=True)]


def _check_length(sizes: Sizes, axis: str) -> None:
    if sizes["N"] not in (lengths := (sizes[axis], sizes["R"] * sizes["C"])):
        raise invalid("v.shape", (sizes["N"],), "({},) or ({},)".format(*lengths))


def _check_column(sizes: Sizes, col: int) -> None:
    integer("col", col, 0, sizes["C"] - 1)


def _check_range(
    sizes: Sizes, start_range: int, end_range: int, clamp_low: int, clamp_high: int
) -> None:
    if end_range != (end := start_range + sizes["R"]):
        raise invalid("end_range", end_range, f"{end}: start_range plus the rows")
    low = integer("clamp_low", clamp_low, 0, sizes["K"] - 1)
    integer("clamp_high", clamp_high, low, sizes["K"] - 1)


@member()
def copy_from_mat(device: Primitives, self: RC, src: Converted) -> None:
    device.map(identity, self, src)


@member()
def assign(device: Primitives, self: RC, other: Converted) -> None:
    device.map(identity, self, other)


@member()
def copy_from_general_mat(
    device: Primitives, self: RC, src: Annotated[Any, dense("RC", "general", own_type=True)]
) -> None:
    if isinstance(src, Sparse):
        set_zero(device, self)
        src.add_to(device, self, 1.0)
    else:
        device.map(identity, self, src)


@member(also={"copy_from_tp": {"m": dense("RR", "triangular")}})
def copy_from_sp(
    device: Primitives, self: RR, m: Annotated[Array, dense("RR", "symmetric")]
) -> None:
    device.map(identity, self, m)


@member()
def copy_from_block(
    device: Primitives, self: RC, b: Annotated[Blocks, dense("RC", "block_diagonal")]
) -> None:
    set_zero(device, self)
    for rows, cols, block in b:
        device.map(identity, self[rows, cols], block)


@member()
def copy_lower_to_upper(device: Primitives, self: RR) -> None:
    device.map(identity, self, self.T, above_diagonal=True)


@member()
def copy_upper_to_lower(device: Primitives, self: RR) -> None:
    copy_lower_to_upper(device, self.T)


@member(rule=lambda sizes: _check_length(sizes, "C"))
def copy_rows_from_vec(device: Primitives, self: RC, v: N) -> None:
    whole = len(v) == self.size
    device.map(identity, self, v.reshape(self.shape) if whole else v[None])


@member(rule=lambda sizes: _check_length(sizes, "R"))
def copy_cols_from_vec(device: Primitives, self: RC, v: N) -> None:
    copy_rows_from_vec(device, self.T, v)


@member(rule=_check_column)
def copy_col_from_vec(device: Primitives, self: RC, v: R, col: Integer) -> None:
    device.map(identity, self[:, col : col + 1], v[:, None])


@member(rule=_check_range)
def copy_range_from_mat_clamped(
    device: Primitives,
    self: RC,
    src: KC,
    start_range: Integer,
    end_range: Integer,
    clamp_low: Integer,
    clamp_high: Integer,
) -> None:
    rows = np.arange(start_range, end_range).clip(clamp_low, clamp_high)
    device.mix(taken, self, src, gathering(device, rows))


@member()
def set_zero(device: Primitives, self: RC) -> None:
    device.map(identity, self, 0.0)


@member("set")
def set_all(device: Primitives, self: RC, value: Real) -> None:
    device.map(identity, self, value)


@member()
def set_zero_above_diag(device: Primitives, self: RC) -> None:
    device.map(identity, self, 0.0, above_diagonal=True)


@member(replayable=False)
def set_randn(device: Primitives, self: RC, scope: Scope) -> None:
    device.map(identity, self, Noise("normal", scope.random.draw()))


@member(replayable=False)
def set_rand_uniform(device: Primitives, self: RC, scope: Scope) -> None:
    device.map(identity, self, Noise("uniform", scope.random.draw()))
