"""Joining and rearranging."""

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
