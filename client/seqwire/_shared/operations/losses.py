"""The negative log-likelihood. x is [batch, classes, ...], and the target is [batch, ...]."""

import math
from typing import Annotated, TypeAlias

import numpy as np
from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.checks import Described, Shape, Typed, invalid
from seqwire._shared.operations.indexes import bits, check_size
from seqwire._shared.operations.parameters import (
    Array,
    Counts,
    Floats,
    Integer,
    Result,
    choice,
    floats,
)
from seqwire._shared.operations.pieces import wide_type, widened
from seqwire._shared.operations.primitives import Primitives
from seqwire._shared.operations.table import operation

Reduction: TypeAlias = Annotated[str, choice("none", "mean", "sum")]
ClassWeights: TypeAlias = Annotated[Array, floats("C")]


def _loss_shape(shape: Shape, target: Typed, weight: Typed | None, reduction: str) -> Shape:
    checks.matches("target", target, (shape[0], *shape[2:]), target.dtype)
    if weight is not None:
        checks.matches("weight", weight, shape[1:2], weight.dtype)
    check_size("x", shape)
    return target.shape if reduction == "none" else ()


def _check(x: Typed, target: Typed, weight: Typed | None, reduction: str) -> list[Described]:
    if len(x.shape) < 2:
        raise invalid("x.shape", x.shape, "at least two axes: a batch, and the classes")
    loss = Described(_loss_shape(x.shape, target, weight, reduction), x.dtype)
    return [loss, Described((), checks.sum_dtype(x.dtype))]


def _scratch(target: Typed, weight: Typed | None) -> int:
    return 96 * math.prod(target.shape) + (0 if weight is None else 8 * weight.shape[0])


def _targets(
    device: Primitives, x: Array, target: NDArray[np.int64], weight: Array, ignore_index: int
) -> tuple[tuple[Array, ...], Array]:
    """For each target that counts: its place in x, as an index for each axis, and its weight."""
    counts, classes = target != ignore_index, x.shape[1]
    if not classes and counts.any():
        raise invalid("target", "given", "only ignore_index, where there is no class")
    checks.within("target", np.where(counts, target, 0), max(classes - 1, 0), "a class of x")
    first, *rest = np.nonzero(counts)
    table = np.stack([first, target[counts], *rest])
    places = tuple(device.from_host(table) if table.size else device.xp.empty(table.shape, "i8"))
    if weight is None:
        return places, device.xp.ones(len(first), np.float64)
    return places, widened(device, weight)[places[1]].astype(np.float64)


@operation(
    results={"loss": Result(), "total_weight": Result()},
    rule=_check,
    scratch=_scratch,
    replayable=False,  # It uploads the places.
)
def nll_loss(
    device: Primitives,
    loss: Array,
    total_weight: Array,
    x: Floats,
    target: Counts,
    weight: ClassWeights = None,
    reduction: Reduction = "mean",
    ignore_index: Integer = -100,
) -> None:
    """-weight[target] * x[n, target, ...], for log-probabilities x. A mean is by the weights."""
    places, weights = _targets(device, x, target, weight, ignore_index)
    losses = -weights * widened(device, bits(x)[places].view(x.dtype))
    total_weight[...] = total = weights.sum()
    if reduction == "none":
        every = device.xp.zeros(loss.shape, wide_type(x))
        every[places[:1] + places[2:]] = losses
    else:
        every = losses.sum() / total if reduction == "mean" else losses.sum()
    device.xp.copyto(loss, every, "unsafe")


def _check_backward(
    dy: Typed, target: Typed, classes: int, weight: Typed | None, reduction: str
) -> list[Described]:
    if not target.shape:
        raise invalid("target.shape", (), "at least one axis")
    shape = target.shape[0], checks.integer("classes", classes, 0), *target.shape[1:]
    checks.valid_shape("result.shape", shape)
    checks.matches("dy", dy, _loss_shape(shape, target, weight, reduction), dy.dtype)
    return [Described(shape, dy.dtype)]


@operation(rule=_check_backward, scratch=_scratch, replayable=False)
def nll_loss_backward(
    device: Primitives,
    result: Array,
    dy: Floats,
    target: Counts,
    classes: Integer,
    weight: ClassWeights = None,
    reduction: Reduction = "mean",
    ignore_index: Integer = -100,
) -> None:
    """The gradient for nll_loss's x, which has so many classes."""
    places, weights = _targets(device, result, target, weight, ignore_index)
    dy = widened(device, dy)
    slopes = -weights * (dy[places[:1] + places[2:]] if reduction == "none" else dy)
    if reduction == "mean":
        slopes /= weights.sum()
    device.xp.copyto(rounded := device.xp.empty(slopes.shape, result.dtype), slopes, "unsafe")
    result.fill(0)
    bits(result)[places] = bits(rounded)
