"""Sampling an image or a volume at the points of a grid, by gathering each point's neighbours."""

import functools
import math
import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from seqwire.torch._device.images import require_floats
from seqwire.torch._device.lowerings import decomposed, lowers
from seqwire.torch._device.promotion import wide

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
_A = -0.75  # Of Keys's cubic.

decomposed("affine_grid_generator")


class _Taps(NamedTuple):
    """Along one axis, each [batch, taps, points]. `slopes` are the weights' derivatives."""

    places: Tensor
    weights: Tensor
    slopes: Tensor


def _brought_inside(place: Tensor, size: int, padding: int, aligned: bool) -> tuple[Tensor, Tensor]:
    """Where the padding takes its value from, and the derivative of that."""
    slope = torch.ones_like(place)
    if padding == _REFLECTION and size > 1:
        low, span = (0, size - 1) if aligned else (-0.5, size)
        # It rounds as PyTorch does, since the derivative jumps at each pixel.
        distance = (place - low).abs()
        rest, is_back = distance.fmod(span), distance.fmod(2 * span) >= span
        slope = slope.where(is_back == (place < low), -1)
        place = torch.where(is_back, span - rest, rest) + low
    if padding != _ZEROS:
        place, slope = place.clamp(0, size - 1), slope * ((place > 0) & (place < size - 1))
    return place, slope


def _taps(coordinate: Tensor, size: int, mode: int, padding: int, aligned: bool) -> _Taps:
    place = (coordinate + 1) / 2 * (size - 1) if aligned else ((coordinate + 1) * size - 1) / 2
    slope: Any = (size - aligned) / 2
    if mode != _CUBIC:
        place, turned = _brought_inside(place, size, padding, aligned)
        slope = slope * turned
    if mode == _NEAREST:
        return _Taps(place.round(), torch.ones_like(place), torch.zeros_like(place))
    first, last = (-1, 2) if mode == _CUBIC else (0, 1)
    offsets = torch.arange(first, last + 1, device=place.device)[:, None]
    places = place.floor() + offsets
    d, slope = (place - places).abs(), slope * torch.where(offsets > 0, -1, 1).to(place.dtype)
    if mode == _LINEAR:
        return _Taps(places, 1 - d, -slope)
    near = ((_A + 2) * d - (_A + 3)) * d * d + 1, (3 * (_A + 2) * d - 2 * (_A + 3)) * d
    far = _A * (((d - 5) * d + 8) * d - 4), _A * ((3 * d - 10) * d + 8)
    weights, rates = (torch.where(d < 1, *pair) for pair in zip(near, far, strict=True))
    return _Taps(_brought_inside(places, size, padding, aligned)[0], weights, slope * rates)


def _combined(parts: list[Tensor], how: Any = operator.mul) -> Tensor:
    """One tap of each axis in every way, as [batch, 1, taps, points]."""
    every = functools.reduce(lambda a, b: how(a[:, :, None], b[:, None]).flatten(1, 2), parts)
    return every[:, None]


class _Neighbours:
    def __init__(self, x: Tensor, grid: Tensor, *options: Any) -> None:
        require_floats(x, "grid_sample")
        rank = x.dim() - 2
        if (grid.dim(), len(grid), grid.shape[-1], grid.dtype) != (x.dim(), len(x), rank, x.dtype):
            raise RuntimeError(
                f"expected a {x.dtype} grid [{len(x)}, ..., {rank}] of {x.dim()} axes"
            )
        coordinates, sizes = wide(grid).flatten(1, -2)[:, None].unbind(-1)[::-1], x.shape[2:]
        self.axes = [_taps(c, size, *options) for c, size in zip(coordinates, sizes, strict=True)]
        inside, offsets = [], []
        for number, (taps, size) in enumerate(zip(self.axes, sizes, strict=True)):
            inside.append((taps.places >= 0) & (taps.places < size))
            offsets.append(taps.places.where(inside[-1], 0).long() * math.prod(sizes[number + 1 :]))
        self.inside = _combined(inside, operator.and_)
        self.indices = _combined(offsets, operator.add).expand(-1, x.shape[1], -1, -1)
        self.weights = _combined([each.weights for each in self.axes]).where(self.inside, 0)

    def values(self, x: Tensor) -> Tensor:
        taken = x.flatten(2).gather(2, self.indices.flatten(2))
        return wide(taken).view(self.indices.shape).where(self.inside, 0)


@lowers("grid_sampler_2d grid_sampler_3d")
def _sample(x: Tensor, grid: Tensor, *options: Any) -> Tensor:
    near = _Neighbours(x, grid, *options)
    return (near.values(x) * near.weights).sum(2).view(*x.shape[:2], *grid.shape[1:-1]).to(x.dtype)


@lowers("grid_sampler_2d_backward grid_sampler_3d_backward")
def _sample_backward(dy: Tensor, x: Tensor, grid: Tensor, *options: Any) -> tuple[Any, Tensor]:
    near, dy, dx = _Neighbours(x, grid, *options[:3]), wide(dy).flatten(2)[:, :, None], None
    if options[3][0]:
        sums = dy.new_zeros(*x.shape[:2], math.prod(x.shape[2:]))
        sums.scatter_add_(2, near.indices.flatten(2), (dy * near.weights).flatten(2))
        dx = sums.view(x.shape).to(x.dtype)
    shares, parts = (near.values(x) * dy).sum(1, keepdim=True), []
    for moving in reversed(near.axes):
        rates = _combined([each.slopes if each is moving else each.weights for each in near.axes])
        parts.append((shares * rates).sum(2))
    return dx, torch.stack(parts, -1).view(grid.shape).to(grid.dtype)
