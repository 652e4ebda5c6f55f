"""Distinct values, and counts."""

import math
from typing import Any

import torch
from torch import Tensor

from seqwire.torch._device.calls import ops
from seqwire.torch._device.lowerings import lowers
from seqwire.torch._device.promotion import wide


def _runs(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The first of each run of equal rows, the run of each row, and the length of each run."""
    is_first = rows.new_ones(len(rows), dtype=torch.bool)
    is_first[1:] = (rows[1:] != rows[:-1]).any(list(range(1, rows.dim())))
    starts = ops.nonzero(is_first, int(is_first.sum()))[:, 0]
    counts = starts.diff(append=starts.new_full([1], len(rows)))
    return rows.index_select(0, starts), is_first.cumsum(0) - 1, counts


def _distinct(x: Tensor, dim: int | None, sorts: bool, inverse: bool, counts: bool) -> Any:
    rows = x.flatten() if dim is None else x.movedim(dim, 0)
    if sorts:
        order = ops.arange(len(rows))
        for column in reversed(rows.unsqueeze(-1).flatten(1).unbind(1)):
            order = order[column[order].argsort(stable=True)]
        rows = rows[order]
    values, runs, lengths = _runs(rows)
    if sorts and inverse:
        runs = runs.scatter(0, order, runs)
    if dim is not None:
        return values.movedim(0, dim), runs, lengths
    return values, runs.view(x.shape) if inverse else runs[:0], lengths if counts else lengths[:0]


@lowers("_unique2")
def _unique(x: Tensor, is_sorted: bool, inverse: bool, counts: bool) -> Any:
    return _distinct(x, None, True, inverse, counts)


@lowers("unique_dim")
def _unique_along(x: Tensor, dim: int, is_sorted: bool, inverse: bool, counts: bool) -> Any:
    return _distinct(x, dim, True, True, counts)


@lowers("unique_consecutive")
def _unique_consecutive(x: Tensor, inverse: bool, counts: bool, dim: int | None) -> Any:
    return _distinct(x, dim, False, inverse, counts)


@lowers("bincount")
def _bincount(x: Tensor, weights: Tensor | None, least: int) -> Tensor:
    if x.dim() != 1 or x.is_floating_point() or least < 0:
        raise RuntimeError("bincount takes a vector of integers, and a minlength of at least 0")
    if not len(x):
        return x.new_zeros(least, dtype=torch.int64)
    if weights is None:
        weights = x.new_ones((), dtype=torch.int64).expand(x.shape)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    return weights.new_zeros(max(int(x.max()) + 1, least)).index_add_(0, x.long(), weights)


@lowers("repeat_interleave.Tensor")
def _repeat_interleave(repeats: Tensor, total: int | None) -> Any:
    if repeats.dim() != 1 or repeats.dtype not in (torch.int64, torch.int32):
        raise RuntimeError("repeat_interleave takes a vector of int32 or int64 as its repeats")
    total = max(int(repeats.sum()), 0) if total is None else total
    expected = "repeats that are not negative, and add up to any output_size"
    ops.require((repeats >= 0).all() & (repeats.sum() == total), expected)
    return ops.search_sorted(repeats.cumsum(0), ops.arange(total), True).to(repeats.dtype)


@lowers("histc")
def _histogram(x: Tensor, bins: int, low: float, high: float) -> Tensor:
    if x.is_floating_point() and x.itemsize == 2:
        raise NotImplementedError("histc takes no 16-bit floats")
    if bins <= 0 or not 0 <= high - low < math.inf:
        raise RuntimeError(f"torch.histc: cannot cut [{low}, {high}] into {bins} bins")
    values = wide(x.flatten())
    start, end = values.new_full((), low), values.new_full((), high)
    if low == high and len(values):
        start, end = values.aminmax()
        ops.require((end - start).isfinite(), "a finite range for the histogram")
    margin = (start == end).to(values.dtype)
    start, end = start - margin, end + margin
    places = ((values - start) * bins / (end - start)).clamp_max(bins - 1)
    places = places.where((values >= start) & (values <= end), bins).long()
    counts = places.new_zeros(bins + 1)  # The last takes what is outside.
    ops.put(counts, [places], 1, combine="sum")
    return counts[:bins].to(x.dtype)
