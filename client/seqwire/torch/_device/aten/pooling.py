"""Pooling. PyTorch takes that in one dimension through these."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from seqwire.torch._device.aten.resampling import resampled
from seqwire.torch._device.calls import ops
from seqwire.torch._device.images import laid_out, require_floats
from seqwire.torch._device.lowerings import decomposed, lowers

_Ints = list[int]
_Pair = tuple[Tensor, Tensor]

decomposed("avg_pool1d adaptive_avg_pool1d")


def _check(x: Tensor, rank: int) -> None:
    require_floats(x, "pooling")
    if x.dim() not in (rank + 1, rank + 2) or 0 in x.shape[-rank - 1 :]:
        raise RuntimeError(
            f"Expected a {rank + 1}D or {rank + 2}D tensor with only the batch allowed to be "
            f"empty, but got {list(x.shape)}"
        )


def _like(result: Tensor, x: Tensor, rank: int) -> Tensor:
    return laid_out(result, x) if x.dim() == rank + 2 else result


def _windows(x: Tensor, rank: int, window: _Ints, stride: _Ints, padding: _Ints) -> list[_Ints]:
    _check(x, rank)
    lists = [a * rank if len(a) == 1 else a for a in (window, stride or window, padding)]
    if any(len(each) != rank for each in lists):
        raise RuntimeError(f"kernel_size, stride and padding must each be one int or {rank}")
    if any(2 * pad > taps for pad, taps in zip(lists[2], lists[0], strict=True)):
        raise RuntimeError(f"pad should be at most half of kernel size, not {padding} of {window}")
    return lists


def _even_windows(old: Sequence[int], new: Sequence[int]) -> _Ints | None:
    """Adaptive pooling's, if they are all alike."""
    pairs = list(zip(old, new, strict=True))
    return None if any(a % b for a, b in pairs) else [a // b for a, b in pairs]


def _largest_at(x: Tensor, places: list[Tensor]) -> _Pair:
    """For each pooled axis, `places` has the taps of every window: [..., windows, taps]."""
    rank, flat = len(places), x.new_zeros((), dtype=torch.int64)
    for number, (own, size) in enumerate(zip(places, x.shape[-len(places) :], strict=True)):
        own = own.flatten(-2)
        flat = flat[..., None] * size + own.view(*own.shape[:-1], *[1] * number, own.shape[-1])
    flat = flat.expand(*x.shape[:-rank], *flat.shape[-rank:])
    taps = x.flatten(-rank).gather(-1, flat.flatten(-rank)).view(flat.shape)
    window = [own.shape[-1] for own in places]
    largest, which = ops.max_pool(taps, window, window)
    indices = flat.flatten(-rank).gather(-1, which.flatten(-rank)).view(which.shape)
    return _like(largest, x, rank), _like(indices, x, rank)


def _scattered(dy: Tensor, x: Tensor, indices: Tensor, rank: int) -> Tensor:
    dx = x.new_zeros(*x.shape[:-rank], math.prod(x.shape[-rank:]))
    dx.scatter_add_(-1, indices.flatten(-rank), dy.flatten(-rank))
    return _like(dx.view(x.shape), x, rank)


def _lower_regular(rank: int) -> None:
    @lowers(f"max_pool{rank}d_with_indices")
    def largest(x: Tensor, *options: Any) -> _Pair:
        y, indices = ops.max_pool(x, *_windows(x, rank, *options[:3]), *options[3:])
        return _like(y, x, rank), _like(indices, x, rank)

    @lowers(f"max_pool{rank}d_with_indices_backward")
    def largest_backward(dy: Tensor, x: Tensor, *options: Any) -> Tensor:
        windows, (dilation, ceil, indices) = _windows(x, rank, *options[:3]), options[3:]
        dx = ops.max_pool_backward(dy, indices, x.shape[-rank:], *windows, dilation, ceil)
        return _like(dx, x, rank)

    @lowers(f"avg_pool{rank}d")
    def average(x: Tensor, *options: Any) -> Tensor:
        return _like(ops.average_pool(x, *_windows(x, rank, *options[:3]), *options[3:]), x, rank)

    @lowers(f"avg_pool{rank}d_backward")
    def average_backward(dy: Tensor, x: Tensor, *options: Any) -> Tensor:
        windows = _windows(x, rank, *options[:3])
        return _like(
            ops.average_pool_backward(dy, x.shape[-rank:], *windows, *options[3:]), x, rank
        )

    @lowers(f"max_unpool{rank}d")
    def unpool(x: Tensor, indices: Tensor, size: _Ints, *_: _Ints) -> Tensor:
        _check(x, rank)
        if indices.shape != x.shape or len(size) != rank:
            raise RuntimeError(f"expected indices of the shape {list(x.shape)}, and {rank} sizes")
        y = x.new_zeros(*x.shape[:-rank], math.prod(size))
        y.scatter_(-1, indices.flatten(-rank), x.flatten(-rank))
        return _like(y.view(*x.shape[:-rank], *size), x, rank)


def _lower_adaptive(rank: int) -> None:
    @lowers(f"_adaptive_avg_pool{rank}d")
    def average(x: Tensor, size: _Ints) -> Tensor:
        _check(x, rank)
        if 0 in size:
            return x.new_zeros(*x.shape[:-rank], *size)
        if window := _even_windows(x.shape[-rank:], size):
            return _like(ops.average_pool(x, window, window), x, rank)
        return _like(resampled(ops.resample, x, size, "area"), x, rank)

    @lowers(f"_adaptive_avg_pool{rank}d_backward")
    def average_backward(dy: Tensor, x: Tensor) -> Tensor:
        if not dy.numel():
            return torch.zeros_like(x)
        if window := _even_windows(size := x.shape[-rank:], dy.shape[-rank:]):
            return _like(ops.average_pool_backward(dy, size, window, window), x, rank)
        return _like(resampled(ops.resample_backward, dy, size, "area"), x, rank)

    @lowers(f"adaptive_max_pool{rank}d")
    def largest(x: Tensor, size: _Ints) -> _Pair:
        _check(x, rank)
        if 0 in size:
            return (y := x.new_zeros(*x.shape[:-rank], *size)), y.long()
        if window := _even_windows(x.shape[-rank:], size):
            y, indices = ops.max_pool(x, window, window)
            return _like(y, x, rank), _like(indices, x, rank)
        places = []
        for old, new in zip(x.shape[-rank:], size, strict=True):
            edges = torch.arange(new, device=x.device)[:, None] * old
            taps = edges // new + torch.arange(old // new + 2, device=x.device)
            places.append(taps.minimum((edges + old - 1) // new))  # A short one repeats its last.
        return _largest_at(x, places)

    @lowers(f"fractional_max_pool{rank}d")
    def fractional(x: Tensor, window: _Ints, size: _Ints, samples: Tensor) -> _Pair:
        _check(x, rank)
        samples = samples[: len(x)] if x.dim() == rank + 2 else samples[0]
        offsets, places = samples.split(1, -1)[:: -1 if rank == 2 else 1], []
        for old, new, taps, offset in zip(x.shape[-rank:], size, window, offsets, strict=True):
            if new + taps - 1 > old:
                raise RuntimeError(f"{new} windows of {taps} do not fit into {old} elements")
            step = torch.tensor((old - taps) / max(new - 1, 1), dtype=x.dtype).item()
            counts = torch.arange(new, device=x.device, dtype=x.dtype)
            starts = ((counts + offset) * step).long() - (offset * step).long()
            starts[..., -1].fill_(old - taps)
            places.append(starts[..., None] + torch.arange(taps, device=x.device))
        return _largest_at(x, places)

    @lowers(f"adaptive_max_pool{rank}d_backward fractional_max_pool{rank}d_backward")
    def largest_backward(dy: Tensor, x: Tensor, *rest: Any) -> Tensor:
        return _scattered(dy, x, rest[-1], rank)


for _rank in (2, 3):
    _lower_regular(_rank)
    _lower_adaptive(_rank)
