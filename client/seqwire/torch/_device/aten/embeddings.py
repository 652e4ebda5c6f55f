"""Embeddings, and bags of them."""

import math
from typing import Any

import torch
from torch import Tensor

from seqwire.torch._device.calls import ops
from seqwire.torch._device.lowerings import lowers
from seqwire.torch._device.promotion import wide
from seqwire.torch._device.selections import integers

_SUM, _MEAN, _MAX = range(3)


@lowers("embedding")
def _embedding(weight: Tensor, indexes: Tensor, *_: Any) -> Any:
    if weight.dim() != 2:
        raise RuntimeError("'weight' must be 2-D")
    return ops.take(weight, [integers(indexes)])


def _sums(rows: Tensor, indexes: Tensor, count: int) -> Tensor:
    """Row n is the sum of those whose index is n."""
    sums = rows.new_zeros(count, *rows.shape[indexes.dim() :])
    ops.put(sums, [indexes], rows, combine="sum")
    return sums


def _counts(indexes: Tensor, count: int) -> Tensor:
    return _sums(indexes.new_ones(()).expand(indexes.shape), indexes, count)


@lowers("embedding_dense_backward")
def _embedding_backward(
    dy: Tensor, indexes: Tensor, count: int, padding: int, by_frequency: bool
) -> Tensor:
    indexes = integers(indexes)
    sums = _sums(dy.reshape(*indexes.shape, dy.shape[-1]), indexes, count)
    if 0 <= padding < count:
        sums[padding].zero_()
    return _divided(sums, _counts(indexes, count)) if by_frequency else sums


def _divided(rows: Tensor, counts: Tensor) -> Tensor:
    return (wide(rows) / counts.clamp_min(1)[:, None]).to(rows.dtype)


@lowers("embedding_renorm_")
def _renorm(weight: Tensor, indexes: Tensor, limit: float, order: float) -> Tensor:
    rows = wide(ops.take(weight, [indexes := integers(indexes)], from_end=True))
    norms = torch.linalg.vector_norm(rows, order, -1, True)
    rows = rows.where(norms <= limit, rows * (limit / (norms + 1e-7)))
    ops.put(weight, [indexes], rows.to(weight.dtype), from_end=True)
    return weight


@lowers("_embedding_bag _embedding_bag_forward_only")
def _bags(
    weight: Tensor,
    indexes: Tensor,
    offsets: Tensor,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    scales: Tensor | None,
    has_end: bool,
    padding: int,
) -> tuple[Tensor, ...]:
    """Padding goes to one more bag, which is dropped. The last three results are for backward."""
    indexes, count = integers(indexes).long().flatten(), len(offsets) - has_end
    positions = ops.arange(len(indexes))
    bags = ops.search_sorted(integers(offsets).long(), positions, right=True) - 1
    bags = bags.where(indexes != padding, count) if count else torch.zeros_like(bags)
    rows, sizes = wide(_embedding(weight, indexes)), _counts(bags, count + 1)
    if mode != _MAX:
        rows = rows if scales is None else rows * scales.reshape(-1, 1)
        result, sources = _sums(rows, bags, count + 1), sizes[:0]
        result = _divided(result, sizes) if mode == _MEAN else result
        return result[:count].to(weight.dtype), bags, sizes, sources
    result = rows.new_full((count + 1, weight.shape[1]), -math.inf)
    ops.put(result, [bags], rows, combine="max")
    first = positions.new_full(result.shape, len(indexes))
    ops.put(first, [bags], positions[:, None].where(rows == result[bags], len(indexes)), 0, "min")
    sources = torch.cat([indexes, indexes.new_full([1], len(weight))]).take(first[:count])
    return result.where(sizes[:, None] > 0, 0)[:count].to(weight.dtype), bags, sizes, sources


def _of_each_index(dy: Tensor, bags: Tensor) -> Any:
    return ops.take(torch.cat([dy, dy.new_zeros(1, dy.shape[1])]), [bags])


@lowers("_embedding_bag_backward")
def _bags_backward(
    dy: Tensor,
    indexes: Tensor,
    offsets: Tensor,
    bags: Tensor,
    sizes: Tensor,
    sources: Tensor,
    count: int,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    scales: Tensor | None,
    padding: int,
) -> Tensor:
    if sparse:
        raise NotImplementedError("the seqwire device has no torch.sparse_coo, for sparse=True")
    if mode == _MAX:
        return dy.new_zeros(count + 1, dy.shape[1]).scatter_add_(0, sources, dy)[:count]
    rows = _of_each_index(_divided(wide(dy), sizes[:-1]) if mode == _MEAN else wide(dy), bags)
    rows = rows if scales is None else rows * scales.reshape(-1, 1)
    return _embedding_backward(rows, indexes.flatten(), count, padding, by_frequency).to(dy.dtype)


@lowers("_embedding_bag_per_sample_weights_backward")
def _scales_backward(
    dy: Tensor, weight: Tensor, indexes: Tensor, offsets: Tensor, bags: Tensor, *_: Any
) -> Any:
    products = wide(_of_each_index(dy, bags)) * _embedding(weight, indexes.flatten())
    return products.sum(1).to(dy.dtype)
