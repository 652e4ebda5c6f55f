"""Arithmetic element by element."""

from typing import Annotated

import numpy as np

from seqwire._shared.checks import Typed, invalid
from seqwire._shared.operations.matrix.members import (
    RC,
    C,
    R,
    Scale,
    added,
    blended,
    dense,
    divides,
    formula,
    member,
    unless_overwritten,
)
from seqwire._shared.operations.matrix.reductions import blend_sum
from seqwire._shared.operations.matrix.structures import Sparse
from seqwire._shared.operations.parameters import Array, Real, Result
from seqwire._shared.operations.primitives import Folded, Picked, Primitives
from seqwire._shared.operations.reductions import sum as line_sum

_MAX_FOLDED = 64  # Tiles that one thread may sum for an element.


def _check_tiles(self: Typed, a: Typed) -> None:
    if not (all(map(divides, self.shape, a.shape)) or all(map(divides, a.shape, self.shape))):
        raise invalid(
            "a.shape", a.shape, f"multiples of {self.shape} on both axes, or divisors on both"
        )


@formula()
def add(self: RC, value: Real) -> Array:
    return self + value


@formula()
def scale(self: RC, value: Real) -> Array:
    return self * value


@formula()
def invert_elements(self: RC) -> Array:
    return 1 / self


@formula()
def mul_elements(self: RC, a: RC) -> Array:
    return self * a


@formula()
def div_elements(self: RC, a: RC) -> Array:
    return self / a


@formula()
def maximum(self: RC, a: RC) -> Array:
    return np.maximum(self, a)


@formula()
def minimum(self: RC, a: RC) -> Array:
    return np.minimum(self, a)


@formula()
def mul_cols_vec(self: RC, scale: C) -> Array:
    return self * scale


@formula()
def mul_rows_vec(self: RC, scale: R) -> Array:
    return self * scale


@formula()
def div_rows_vec(self: RC, div: R) -> Array:
    return self / div


@formula()
def set_mat_mat_div_mat(a: RC, b: RC, c: RC) -> Array:
    return np.where(c == 0, a, a * b / c)


@formula()
def add_mat(self: RC, a: RC, alpha: Scale) -> Array:
    return self + alpha * a


@formula()
def add_vec_to_cols(self: RC, col: R, alpha: Scale, beta: Scale) -> Array:
    return beta * self + alpha * col


@formula()
def add_vec_to_rows(self: RC, row: C, alpha: Scale, beta: Scale) -> Array:
    return beta * self + alpha * row


@formula()
def add_vec_vec(self: RC, x: R, y: C, alpha: Scale) -> Array:
    return self + alpha * x * y


@formula()
def add_diag_vec_mat(self: RC, v: R, m: RC, alpha: Scale, beta: Scale) -> Array:
    return beta * self + alpha * v * m


@formula()
def add_mat_diag_vec(self: RC, m: RC, v: C, alpha: Scale, beta: Scale) -> Array:
    return beta * self + alpha * m * v


@formula()
def add_mat_mat_elements(self: RC, a: RC, b: RC, alpha: Scale, beta: Scale) -> Array:
    return beta * self + alpha * a * b


@formula(writes=None, gives=Result("RC"))
def equal_element_mask(self: RC, mat: RC) -> Array:
    return np.where(self == mat, 1, 0)


@member()
def add_to_diag(device: Primitives, self: RC, value: Real) -> None:
    diagonal = device.diagonal(self)
    device.map(add, diagonal, diagonal, value)


@member()
def add_smat(
    device: Primitives, self: RC, a: Annotated[Sparse, dense("RC", "sparse")], alpha: Scale
) -> None:
    a.add_to(device, self, alpha)


def _add_many_tiles(device: Primitives, t: Array, a: Array, alpha: float) -> None:
    """Sum along the axis with more tiles, which leaves little, and then along the other."""
    if len(a) // len(t) > a.shape[1] // t.shape[1]:
        t, a = t.T, a.T
    (rows, cols), (down, across) = t.shape, a.strides
    narrow = device.xp.empty((len(a), cols, 1), t.dtype)
    shape = len(a), cols, a.shape[1] // cols
    device.lines(line_sum, narrow, device.restride(a, shape, (down, across, across * cols)))
    stacked, out = narrow.reshape(-1, rows, cols).transpose(1, 2, 0), t[:, :, None]
    device.lines(blend_sum, out, stacked, out, alpha, 1.0)


@member(rule=_check_tiles)
def add_mat_blocks(
    device: Primitives, self: RC, a: Annotated[Array, dense("NK")], alpha: Scale
) -> None:
    if not self.size:
        return
    if a.size > _MAX_FOLDED * self.size:
        _add_many_tiles(device, self, a, alpha)
    elif a.size >= self.size:
        device.map(added, self, self, Folded(a), alpha)
    else:
        rows, cols = (
            None if whole == part else device.from_host(np.arange(whole, dtype=np.int32) % part)
            for whole, part in zip(self.shape, a.shape, strict=True)
        )
        device.map(added, self, self, Picked(a, rows, cols), alpha)


@member()
def add_vec(device: Primitives, self: C, v: C, alpha: Scale, beta: Scale) -> None:
    device.map(blended, self[None], unless_overwritten(self[None], beta), v[None], alpha, beta)
