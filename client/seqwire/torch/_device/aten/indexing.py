"""Reading by indexes and masks."""

from typing import Any

import torch
from torch import Tensor

from seqwire.torch._device.calls import ops
from seqwire.torch._device.dimensions import axis_of, with_axis
from seqwire.torch._device.lowerings import decomposed, lowers
from seqwire.torch._device.selections import Indexes, by_indexes, by_vector, integers

decomposed("_unsafe_index.Tensor _unsafe_masked_index one_hot")


@lowers("index.Tensor")
def _index(x: Tensor, indexes: Indexes) -> Any:
    selection = by_indexes(x, indexes)
    return ops.take(*selection, from_end=True).view(selection.shape)


@lowers("index_select")
def _index_select(x: Tensor, dim: int, index: Tensor) -> Any:
    result = ops.take(*by_vector(x, dim, index))
    return result if x.dim() else result.view(())


@lowers("take")
def _take(x: Tensor, index: Tensor) -> Any:
    return ops.take(x.flatten(), [integers(index)], from_end=True)


@lowers("gather")
def _gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool) -> Any:
    axis = axis_of(x, dim)
    if not index.numel():
        return x.new_empty(index.shape)
    return ops.gather(with_axis(x), with_axis(integers(index)), axis).view(index.shape)


@lowers("nonzero")
def _nonzero(x: Tensor) -> Any:
    mask = x.bool()
    return ops.nonzero(mask, int(mask.sum()))


@lowers("nonzero_static")
def _nonzero_static(x: Tensor, size: int, fill_value: int) -> Any:
    places = ops.nonzero(x.bool(), size)
    return places if fill_value == -1 else places.masked_fill(places < 0, fill_value)


@lowers("masked_select")
def _masked_select(x: Tensor, mask: Tensor) -> Any:
    if mask.dtype != torch.bool:
        raise RuntimeError(f"masked_select: expected BoolTensor for mask, not {mask.dtype}")
    x, mask = torch.broadcast_tensors(x, mask)
    return _index(with_axis(x), [with_axis(mask)])
