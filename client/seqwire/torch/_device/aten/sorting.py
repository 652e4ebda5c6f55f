"""Sorting, ranks and searches."""

from typing import Any

import torch
from torch import Tensor

from seqwire.torch._device.calls import ops
from seqwire.torch._device.dimensions import axis_of, with_axis
from seqwire.torch._device.lowerings import lowers
from seqwire.torch._device.promotion import result_type

_FEW = 16  # With so few to look for, comparing with each is quicker than sorting them.


def _sorted(x: Tensor, dim: int, descending: bool, count: int | None = None) -> Any:
    both = ops.sort(with_axis(x), axis_of(x, dim), descending, count)
    return both if x.dim() else tuple(each.view(()) for each in both)


lowers("sort")(_sorted)


@lowers("sort.stable")
def _sort_stably(x: Tensor, stable: bool | None, dim: int, descending: bool) -> Any:
    return _sorted(x, dim, descending)


@lowers("topk")
def _topk(x: Tensor, k: int, dim: int, largest: bool, is_sorted: bool) -> Any:
    if not 0 <= k <= with_axis(x).shape[axis_of(x, dim)]:
        raise RuntimeError("selected index k out of range")
    return _sorted(x, dim, largest, k if x.dim() else None)


@lowers("kthvalue")
def _kthvalue(x: Tensor, k: int, dim: int, keepdim: bool) -> Any:
    if not 1 <= k <= with_axis(x).shape[axis_of(x, dim)]:
        raise RuntimeError(f"kthvalue(): selected number k out of range for dimension {dim}")
    both = (with_axis(each).narrow(dim, k - 1, 1) for each in _sorted(x, dim, False, k))
    return tuple(each if keepdim and x.dim() else each.squeeze(dim) for each in both)


def _median(name: str) -> None:
    @lowers(f"{name}.dim")
    def lowering(x: Tensor, dim: int, keepdim: bool) -> Any:
        if not (size := with_axis(x).shape[axis_of(x, dim)]):
            raise IndexError(f"{name}(): Expected reduction dim {dim} to have non-zero size")
        numbers = (x == x).sum(dim, True)  # The first NaN comes after so many.
        rank = (numbers - 1).clamp_min(0) // 2
        rank = rank if name == "nanmedian" else rank.where(numbers == size, numbers)
        both = (each.gather(dim, rank) for each in _sorted(x, dim, False))
        return tuple(each if keepdim else each.squeeze(dim) for each in both)

    @lowers(name)
    def of_all(x: Tensor) -> Any:
        return lowering(x.flatten(), 0, False)[0] if x.numel() else x.float().mean().to(x.dtype)


_median("median")
_median("nanmedian")


def search_sorted(boundaries: Tensor, values: Tensor, right: bool) -> Any:
    """Boundaries with several axes have a line for each line of the values."""
    if boundaries.dim() == 1:
        return ops.search_sorted(boundaries, values, right)
    if not boundaries.dim() or boundaries.shape[:-1] != values.shape[:-1] or not values.dim():
        shapes = f"{list(boundaries.shape)} and {list(values.shape)}"
        raise RuntimeError(f"searchsorted(): the first N-1 dimensions must match, but got {shapes}")
    # In a stable sort of both, count the boundaries that come before each value.
    length, count = boundaries.shape[-1], values.shape[-1]
    order = torch.cat([boundaries, values] if right else [values, boundaries], -1).argsort(
        dim=-1, stable=True
    )
    before = (order < length if right else order >= count).cumsum(-1)
    return order.scatter(-1, order, before).narrow(-1, length * right, count)


@lowers("searchsorted.Tensor searchsorted.Scalar")
def _searchsorted(
    boundaries: Tensor, values: Any, int32: bool, right: bool, side: Any, sorter: Tensor | None
) -> Any:
    if side not in (None, "right") and (right or side != "left"):
        raise RuntimeError(f"searchsorted(): side is {side!r}, while right is {right}")
    dtype = result_type([boundaries, values])
    if sorter is not None:
        boundaries = boundaries.gather(-1, sorter)
    values = torch.as_tensor(values, dtype=dtype, device=boundaries.device)
    found = search_sorted(boundaries.to(dtype), values, right or side == "right")
    return found.int() if int32 else found


@lowers("bucketize.Tensor bucketize.Scalar")
def _bucketize(values: Any, boundaries: Tensor, int32: bool, right: bool) -> Any:
    if boundaries.dim() != 1:
        raise RuntimeError(f"boundaries tensor must be 1 dimension, not {boundaries.dim()}")
    return _searchsorted(boundaries, values, int32, right, None, None)


@lowers("isin.Tensor_Tensor isin.Tensor_Scalar isin.Scalar_Tensor")
def _isin(x: Any, wanted: Any, assume_unique: bool, invert: bool) -> Any:
    if not (isinstance(x, Tensor) and isinstance(wanted, Tensor)):
        found = x == wanted if isinstance(x, Tensor) else (wanted == x).any()
    elif wanted.numel() <= _FEW:
        found = (x.reshape(x.numel(), 1) == wanted.flatten()).any(1).view(x.shape)
    else:
        dtype = result_type([x, wanted])
        x, wanted = x.to(dtype), wanted.to(dtype).flatten().sort().values
        found = wanted.take(ops.search_sorted(wanted[:-1], x)) == x
    return ~found if invert else found
