"""Joining, padding and rearranging."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from seqwire._shared.checks import MAX_PARTS
from seqwire.torch._device.calls import ops
from seqwire.torch._device.dimensions import axes_of, axis_of
from seqwire.torch._device.lowerings import decomposed, lowers

decomposed("stack block_diag diag_embed rot90 arange arange.start arange.start_step")


@lowers("cat")
def _cat(tensors: Sequence[Tensor], dim: int) -> Any:
    dtype = functools.reduce(torch.promote_types, (x.dtype for x in tensors))
    if not all(x.dim() for x in tensors):
        raise RuntimeError("zero-dimensional tensor cannot be concatenated")
    # An empty vector goes with any shape.
    if not (parts := [x.to(dtype) for x in tensors if x.shape != (0,)]):
        return tensors[0].new_empty(0, dtype=dtype)
    axis = axis_of(parts[0], dim)
    while len(parts) > MAX_PARTS:
        parts[:MAX_PARTS] = [ops.concatenate(parts[:MAX_PARTS], axis)]
    return ops.concatenate(parts, axis)


@lowers("flip")
def _flip(x: Tensor, dims: Sequence[int]) -> Any:
    return ops.flip(x, axes_of(x, dims) if dims else [])


@lowers("roll")
def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int]) -> Tensor:
    if len(shifts) != (len(dims) or 1):
        raise RuntimeError(f"shifts and dimensions must align, but got {shifts} and {dims}")
    if not dims:
        return _roll(x.flatten(), shifts, [0]).view(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        if size := x.size(dim):
            x = torch.cat(x.tensor_split([-shift % size], dim)[::-1], dim)
    return x


def _triangle(name: str) -> None:
    @lowers(name)
    def lowering(x: Tensor, diagonal: int) -> Tensor:
        if x.dim() < 2:
            raise RuntimeError(f"{name}: input tensor must have at least 2 dimensions")
        height, width = x.shape[-2:]
        edge = ops.arange(height, start=max(-height, min(diagonal, width)))[:, None]
        columns = ops.arange(width)
        return x.masked_fill(columns > edge if name == "tril" else columns < edge, 0)

    @lowers(f"{name}_indices")
    def indexes(
        rows: int, columns: int, offset: int, dtype: Any, _: Any, device: Any, *__: Any
    ) -> Any:
        return getattr(torch, f"{name}_indices")(rows, columns, offset, dtype=dtype).to(device)


_triangle("tril")
_triangle("triu")


def _sides(x: Tensor, padding: Sequence[int]) -> list[tuple[int, int, int]]:
    """Each padded axis, with what comes before and after it. A negative amount crops."""
    if len(padding) % 2 or len(padding) > 2 * x.dim():
        raise RuntimeError(f"expected a pair of paddings for at most {x.dim()} axes: {padding}")
    return [(-1 - n, *padding[2 * n : 2 * n + 2]) for n in range(len(padding) // 2)]  # type: ignore[misc]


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
        for axis, *amounts in _sides(x, padding):
            first, last = (
                edge.flip(axis) if reflects else _repeated(edge, axis, max(amount, 0))
                for edge, amount in zip(_edges(x, axis, *amounts, reflects), amounts, strict=True)  # type: ignore[call-arg]
            )
            x = _cropped(torch.cat([first, x, last], axis), axis, *amounts)
        return x

    @lowers(" ".join(f"{name}_pad{rank}d_backward" for rank in "123"))
    def backward(dy: Tensor, x: Tensor, padding: Sequence[int]) -> Tensor:
        dy = dy.to(torch.promote_types(dy.dtype, torch.float32))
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
