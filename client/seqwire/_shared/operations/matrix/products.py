"""Products, factors and inverses."""

import contextlib
import math
from functools import partial
from typing import Annotated

import numpy as np

from seqwire._shared.checks import Typed, invalid, nbytes
from seqwire._shared.operations.matrix.copies import copy_lower_to_upper
from seqwire._shared.operations.matrix.members import (
    KC,
    RC,
    RK,
    RR,
    Scale,
    blended,
    dense,
    identity,
    member,
    scaled,
    times,
    unless_overwritten,
)
from seqwire._shared.operations.matrix.structures import Blocks, Sparse
from seqwire._shared.operations.parameters import Array, Flag, Result, choice
from seqwire._shared.operations.primitives import Primitives

_product = partial(
    member,
    parameters={"precision": choice("exact", "fast")._replace(default="exact")},
    flops=lambda self, sizes: 2 * math.prod(self.shape) * sizes.get("K", max(self.shape)),
)


def _two_copies(self: Typed) -> int:
    """The factor, and its inverse."""
    return 2 * nbytes(self.shape, self.dtype)


@_product(
    also={
        "add_sp_mat": {"a": dense("RR", "symmetric"), "b": dense("RC")},
        "add_mat_sp": {"a": dense("RC"), "b": dense("CC", "symmetric")},
        "add_tp_mat": {"a": dense("RR", "triangular"), "b": dense("RC")},
        "add_mat_tp": {"a": dense("RC"), "b": dense("CC", "triangular")},
    }
)
def add_mat_mat(
    device: Primitives, self: RC, a: RK, b: KC, alpha: Scale, beta: Scale, precision: str
) -> None:
    if self.size and a.size and alpha:
        device.multiply(self, a, b, alpha, beta, precision == "fast")
    else:
        device.map(times, self, unless_overwritten(self, beta), beta)


@_product()
def add_mat_block(
    device: Primitives,
    self: RC,
    a: RK,
    b: Annotated[Blocks, dense("KC", "block_diagonal")],
    alpha: Scale,
    beta: Scale,
    precision: str,
) -> None:
    for rows, cols, block in b:
        add_mat_mat(device, self[:, cols], a[:, rows], block, alpha, beta, precision)


@_product()
def add_smat_mat(
    device: Primitives,
    self: RC,
    a: Annotated[Sparse, dense("RK", "sparse")],
    b: KC,
    alpha: Scale,
    beta: Scale,
) -> None:
    if beta:
        device.mix(blended, self, b, a.by_rows, alpha, beta)
    else:
        device.mix(scaled, self, b, a.by_rows, alpha)


@_product()
def add_mat_smat(
    device: Primitives,
    self: RC,
    a: RK,
    b: Annotated[Sparse, dense("KC", "sparse")],
    alpha: Scale,
    beta: Scale,
) -> None:
    add_smat_mat(device, self.T, b.T, a.T, alpha, beta)


@_product()
def sym_add_mat2(
    device: Primitives, self: RR, m: RK, alpha: Scale, beta: Scale, precision: str
) -> None:
    if m.size and alpha:
        device.multiply_lower(self, m, alpha, beta, precision == "fast")
    else:
        diagonal = device.diagonal(self)
        device.map(times, diagonal, unless_overwritten(diagonal, beta), beta)
        device.map(times, self.T, unless_overwritten(self.T, beta), beta, above_diagonal=True)


def _factor(device: Primitives, t: Array) -> Array:
    """Waits for the device, since a failure must stop the commands that follow."""
    with contextlib.suppress(np.linalg.LinAlgError):
        lower = device.cholesky(t)
        pivots = device.to_host(device.diagonal(lower))
        if ((pivots > 0) & (pivots < np.inf)).all():
            return lower
    raise invalid("self", "not positive definite", "a lower triangle that defines one that is")


@member(gives=Result("RR", only_if="inverse"), replayable=False, scratch=_two_copies)
def cholesky(device: Primitives, self: RR, inverse: Flag, result: Array) -> None:
    if self.size:
        lower = _factor(device, self)
        if inverse:
            device.invert_lower(lower, result)
        device.map(identity, self, lower)


@member(replayable=False, scratch=_two_copies)
def sym_invert_pos_def(device: Primitives, self: RR) -> None:
    if self.size:
        lower, inverse = _factor(device, self), device.xp.empty(self.shape, self.dtype)
        device.invert_lower(lower, inverse)
        device.multiply_lower(self, inverse.T, 1.0, 0.0, False)
        copy_lower_to_upper(device, self)
