"""Random numbers. The server draws uniform and normal ones, and the rest follow from those."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqwire.torch._device import memory
from seqwire.torch._device.aten.sorting import search_sorted
from seqwire.torch._device.calls import ops
from seqwire.torch._device.generator import GENERATOR
from seqwire.torch._device.lists import uploaded
from seqwire.torch._device.lowerings import decomposed, lowers
from seqwire.torch._device.promotion import pointwise
from seqwire.torch._device.state import uncacheable

_Source = torch.Generator | None
_EVEN_BITS = 28  # A float64 picks one of 2**28 integers with a bias under 2**-25.

decomposed("""
    rand rand.generator rand_like randn randn.generator randn_like randint randint.generator
    randint.low randint.low_generator randint_like randint_like.low_dtype randperm
    randperm.generator normal.float_float
""")


def key_of(source: _Source) -> np.ndarray:
    if source is None:
        return np.array(GENERATOR.draw())
    uncacheable()
    return torch.randint(2**48, (), generator=source, device="cpu").numpy()


def new_key() -> Tensor:
    """On the device, so that an operation that takes it can be cached."""
    return uploaded(GENERATOR.draw(), torch.int64)


def _draw(
    shape: Sequence[int], dtype: torch.dtype, source: _Source, distribution: str = "uniform"
) -> Any:
    """In float32, unless the type is float64."""
    return ops.random(
        shape, key_of(source), distribution, torch.promote_types(dtype, torch.float32)
    )


def _floats_like(x: Tensor, source: _Source, distribution: str = "uniform") -> Any:
    _require(x.is_floating_point(), f"a floating point tensor, but got {x.dtype}")
    return _draw(x.shape, x.dtype, source, distribution)


def _require(holds: bool, expected: str) -> None:
    if not holds:
        raise RuntimeError(f"expected {expected}")


def _scaled(x: Tensor, shift: Any, scale: Any) -> Tensor:
    return x if (shift, scale) == (0, 1) else pointwise("add_scaled", shift, x, scale)


def _below(limit: float, dtype: torch.dtype) -> float:
    """The largest value of that floating type that is."""
    nearest = torch.tensor(limit, dtype=torch.float64, device="cpu").to(dtype)
    lower = nearest.nextafter(torch.full_like(nearest, -math.inf))
    return (nearest if nearest.item() < limit else lower).item()


@lowers("uniform_")
def fill_uniformly(x: Tensor, low: float, high: float, source: _Source) -> Tensor:
    _require(0 <= high - low < math.inf, f"a finite range [from, to), but got [{low}, {high})")
    values = _scaled(_floats_like(x, source), low, high - low)
    if low < high and ((low, high) != (0, 1) or x.itemsize == 2):  # It could round up to `high`.
        values = values.clamp_max(_below(high, x.dtype))
    return x.copy_(values)


@lowers("normal_")
def _normal(x: Tensor, mean: float, std: float, source: _Source) -> Tensor:
    _require(std >= 0, f"std >= 0.0, but found std {std}")
    return x.copy_(_scaled(_floats_like(x, source, "normal"), mean, std))


@lowers("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor")
def _normal_around(mean: Any, std: Any, source: _Source) -> Tensor:
    if memory.is_here(std):
        ops.require(std >= 0, "all elements of std >= 0.0")
    else:
        _require(std >= 0, f"std >= 0.0, but found std {std}")
    like = torch.broadcast_tensors(*(each for each in (mean, std) if isinstance(each, Tensor)))[0]
    noise = _floats_like(like, source, "normal")
    return pointwise("add_scaled", mean, noise, std, dtype=noise.dtype).to(like.dtype)


@lowers("log_normal_")
def _log_normal(x: Tensor, mean: float, std: float, source: _Source) -> Tensor:
    _require(std > 0, f"std > 0.0, but found std {std}")
    return x.copy_(_scaled(_floats_like(x, source, "normal"), mean, std).exp())


def _exponential(uniform: Tensor) -> Tensor:
    """Never 0, since callers divide by it. Half a step of the uniform numbers takes its place."""
    return (-(-uniform).log1p()).clamp_min(torch.finfo(uniform.dtype).eps / 4)


@lowers("exponential_")
def _exponential_at(x: Tensor, rate: float, source: _Source) -> Tensor:
    _require(rate > 0, f"lambda > 0.0, but found lambda {rate}")
    values = _exponential(_floats_like(x, source)) / rate
    return x.copy_(values.clamp_min(-_below(0, x.dtype)) if x.dtype == torch.float16 else values)


@lowers("geometric_")
def _geometric(x: Tensor, p: float, source: _Source) -> Tensor:
    _require(0 < p < 1, f"p to be in (0, 1), but got {p}")
    return x.copy_((_exponential(_draw(x.shape, torch.float64, source)) / -math.log1p(-p)).ceil())


@lowers("cauchy_")
def _cauchy(x: Tensor, median: float, sigma: float, source: _Source) -> Tensor:
    _require(sigma > 0, f"sigma > 0.0, but found sigma {sigma}")
    angles = _scaled(_floats_like(x, source), -math.pi / 2, math.pi)
    return x.copy_(_scaled(angles.tan(), median, sigma))


@lowers("bernoulli_.float bernoulli_.Tensor")
def _bernoulli(x: Tensor, p: Any, source: _Source) -> Tensor:
    if isinstance(p, Tensor):
        p = p.to(x.device)
        ops.require((p >= 0) & (p <= 1), "all elements of p to be in [0, 1]")
    else:
        _require(0 <= p <= 1, f"p to be in [0, 1], but got {p}")
    return x.copy_(_draw(x.shape, getattr(p, "dtype", x.dtype), source) < p)


@lowers("bernoulli")
def _bernoulli_of(p: Tensor, source: _Source) -> Tensor:
    return _bernoulli(torch.empty_like(p), p, source)


def _integers(shape: Sequence[int], count: int, source: _Source) -> Any:
    """From 0 to before `count`, as int64, in which the largest wrap around."""
    if count <= 2**_EVEN_BITS or (count < 2**53 and count.bit_count() == 1):
        return (_draw(shape, torch.float64, source) * count).long()
    shift = count.bit_length() - _EVEN_BITS
    blocks, rest = divmod(count, 2**shift)
    high, low = _integers(shape, blocks + bool(rest), source), _integers(shape, 2**shift, source)
    return ((high - ((high == blocks) & (low >= rest)).long()) << shift) + low


@lowers("random_.from")
def _random_between(x: Tensor, low: int, high: int | None, source: _Source) -> Tensor:
    if x.is_floating_point():
        high = round(2 / torch.finfo(x.dtype).eps) + 1 if high is None else high
        least, most = torch.finfo(x.dtype).min, torch.finfo(x.dtype).max
    else:
        limits = None if x.dtype == torch.bool else torch.iinfo(x.dtype)
        least, most = (limits.min, limits.max) if limits else (0, 1)
        high = int(most) + 1 if high is None else high
    _require(low < high, f"'from' to be less than 'to', but got from={low} >= to={high}")
    _require(least <= low and high - 1 <= most, f"[{low}, {high}) to be in bounds for {x.dtype}")
    values = _integers(x.shape, high - low, source) + low
    if x.is_floating_point():  # Rounding must not leave the range.
        values = values.to(x.dtype).clamp(-_below(1 - low, x.dtype), _below(high, x.dtype))
    return x.copy_(values)


@lowers("random_.to")
def _random_below(x: Tensor, high: int, source: _Source) -> Tensor:
    return _random_between(x, 0, high, source)


@lowers("random_")
def _random(x: Tensor, source: _Source) -> Tensor:
    return _random_between(x, 0, None, source)


@lowers("randperm.generator_out")
def _randperm(count: int, source: _Source, *, out: Tensor) -> Tensor:
    _require(count >= 0, f"n to be non-negative, but got {count}")
    return out.resize_(count).copy_(_draw([count], torch.float64, source).argsort())


@lowers("multinomial")
def _multinomial(weights: Tensor, count: int, replacement: bool, source: _Source) -> Any:
    _require(weights.dim() in (1, 2) and weights.is_floating_point(), "floats of 1 or 2 dimensions")
    _require(count > 0, f"at least one sample, but got {count}")
    _require(replacement or count <= weights.shape[-1], "at most a sample for each category")
    weights = weights.double()
    least, most = weights.aminmax(dim=-1)
    expected = "probabilities without inf, nan or an element < 0, and with a sum > 0"
    ops.require((least >= 0) & (most > 0) & (most < math.inf), expected)
    if replacement and count > 1:
        ends = weights.cumsum(-1)
        places = _draw((*weights.shape[:-1], count), torch.float64, source) * ends[..., -1:]
        return search_sorted(ends[..., :-1], places, right=True)
    # The first arrivals of Poisson processes with those rates.
    speeds = weights / _exponential(_floats_like(weights, source))
    return speeds.argmax(-1, True) if count == 1 else speeds.topk(count).indices
