"""x[indexes] = values, and writing by masks."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from seqwire._shared.checks import broadcasts_to
from seqwire.torch._device.aten.creation import constant
from seqwire.torch._device.calls import ops
from seqwire.torch._device.lowerings import composite, decomposed, lowers
from seqwire.torch._device.selections import Indexes, as_where, by_indexes

decomposed("index_put _unsafe_index_put _unsafe_masked_index_put_accumulate")


def as_values(x: Tensor, values: Any) -> Tensor:
    """A number, or a tensor on the CPU without axes, is converted."""
    if not isinstance(values, Tensor) or (values.is_cpu and not values.dim()):
        return constant(values, x.dtype)
    if values.dtype != x.dtype:
        raise RuntimeError(f"the source and destination dtypes differ: {values.dtype}, {x.dtype}")
    return values


@composite("index_put_")
def _assign(x: Tensor, indexes: Indexes, values: Tensor, accumulate: bool) -> Any:
    """PyTorch's gradient for the values would select by the mask, and so wait for its count."""
    if values.requires_grad and not accumulate and (both := as_where(x, indexes, values)):
        return x.copy_(torch.where(*both, x))
    return torch.ops.aten._index_put_impl_(x, indexes, values, accumulate)


@lowers("_index_put_impl_")
def _index_put(x: Tensor, indexes: Indexes, values: Tensor, accumulate: bool, _: bool) -> Tensor:
    values = as_values(x, values)
    if both := as_where(x, indexes, values):
        ops.where(both[0], x + both[1] if accumulate else both[1], x, out=x)
        return x
    view, tensors, axis = selection = by_indexes(x, indexes)
    if not broadcasts_to(values.shape, shape := selection.shape):
        raise RuntimeError(
            f"shape mismatch: value tensor of shape {list(values.shape)} cannot be broadcast to "
            f"indexing result of shape {list(shape)}"
        )
    ops.put(view, tensors, values, axis, "sum" if accumulate else "replace", from_end=True)
    return x


def _ranks(mask: Tensor) -> Tensor:
    """How many true elements come before each one that is true."""
    if mask.dtype != torch.bool:
        raise RuntimeError(f"masked_scatter only supports boolean masks, not {mask.dtype}")
    return (mask.flatten().cumsum(0).view(mask.shape) - 1).clamp_min(0)


@lowers("masked_scatter")
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    ranks, source = _ranks(mask), as_values(x, source).flatten()
    if not len(source):
        ops.require(~mask, "no more true elements in the mask than the source has elements")
        return x
    return torch.where(mask, ops.take(source, [ranks]), x)


@lowers("masked_scatter_backward")
def _masked_scatter_backward(dy: Tensor, mask: Tensor, shape: Sequence[int]) -> Tensor:
    mask, size = mask.expand(dy.shape), math.prod(shape)
    flat = dy.new_zeros(size + 1)  # The last element takes what the mask leaves out.
    ops.put(flat, [_ranks(mask).where(mask, size)], dy)
    return flat[:size].view(shape)
