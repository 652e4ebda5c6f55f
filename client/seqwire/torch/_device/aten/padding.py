"""Padding with a constant, and from the edges."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from seqwire.torch._device.lowerings import lowers
from seqwire.torch._device.promotion import wide


def _sides(x: Tensor, padding: Sequence[int]) -> list[tuple[int, int, int]]:
    """Each padded axis, with what comes before and after it. A negative amount crops."""
    if len(padding) % 2 or len(padding) > 2 * x.dim():
        raise RuntimeError(f"expected a pair of paddings for at most {x.dim()} axes: {padding}")
    return [(-1 - n, padding[2 * n], padding[2 * n + 1]) for n in range(len(padding) // 2)]


def _cropped(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    """Without as many elements as the amounts are below zero."""
    before, after = max(-before, 0), max(-after, 0)
    return x.narrow(axis, before, x.shape[axis] - before - after)


@lowers("constant_pad_nd")
def _pad_with_constant(x: Tensor, padding: Sequence[int], value: Any) -> Tensor:
    sides, shape = _sides(x, padding), list(x.shape)
    for axis, before, after in sides:
        shape[axis] += before + after
        x = _cropped(x, axis, before, after)
    if max(padding, default=0) <= 0:
        return x
    inner = result = x.new_full(shape, value)
    for axis, before, after in sides:
        inner = _cropped(inner, axis, -before, -after)
    inner.copy_(x)
    return result


def _edges(x: Tensor, axis: int, before: int, after: int, reflects: bool) -> list[Tensor]:
    """The views of x that its padding repeats."""
    before, after, size = max(before, 0), max(after, 0), x.shape[axis]
    if not reflects:
        return [x.narrow(axis, 0, 1), x.narrow(axis, size - 1, 1)]
    if max(before, after) >= size:
        raise RuntimeError(
            "Padding size should be less than the corresponding input dimension, but got: "
            f"padding ({before}, {after}) at dimension {axis % x.dim()} of input {list(x.shape)}"
        )
    return [x.narrow(axis, 1, before), x.narrow(axis, size - 1 - after, after)]


def _padding_from_edges(name: str, reflects: bool) -> None:
    @lowers(" ".join(f"{name}_pad{rank}d" for rank in "123"))
    def forward(x: Tensor, padding: Sequence[int]) -> Tensor:
        for axis, before, after in _sides(x, padding):
            edges = zip(_edges(x, axis, before, after, reflects), (before, after), strict=True)
            first, last = (
                edge.flip(axis) if reflects else _repeated(edge, axis, max(amount, 0))
                for edge, amount in edges
            )
            x = _cropped(torch.cat([first, x, last], axis), axis, before, after)
        return x

    @lowers(" ".join(f"{name}_pad{rank}d_backward" for rank in "123"))
    def backward(dy: Tensor, x: Tensor, padding: Sequence[int]) -> Tensor:
        dy = wide(dy)
        dy = _pad_with_constant(dy, [max(-amount, 0) for amount in padding], 0)
        for axis, before, after in _sides(x, padding):
            first, dy, last = dy.split([max(before, 0), x.shape[axis], max(after, 0)], axis)
            edges = _edges(dy := dy.clone(), axis, before, after, reflects)
            for edge, part in zip(edges, (first, last), strict=True):
                edge.add_(part.flip(axis) if reflects else part.sum(axis, True))
        return dy.to(x.dtype)


def _repeated(x: Tensor, axis: int, count: int) -> Tensor:
    shape = list(x.shape)
    shape[axis] = count
    return x.expand(shape)


_padding_from_edges("reflection", reflects=True)
_padding_from_edges("replication", reflects=False)
