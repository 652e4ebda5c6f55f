"""Group, layer, RMS and weight normalisation. As on CUDA, saved statistics are never 16-bit."""

import math
from typing import Any

import torch
from torch import Tensor

from seqwire.torch._device.calls import ops
from seqwire.torch._device.lowerings import lowers
from seqwire.torch._device.promotion import wide

_Maybe = Tensor | None
_Three = tuple[Any, Any, Any]


def shaped(name: str, x: _Maybe, *shape: int) -> _Maybe:
    if x is not None and x.numel() != math.prod(shape):
        raise RuntimeError(f"{name} should contain {math.prod(shape)} elements not {x.numel()}")
    return x if x is None else x.reshape(shape)


def gradients(
    given: tuple[Any, ...],
    weight: _Maybe,
    shape: tuple[int, ...],
    wanted: list[bool],
    **flags: bool,
) -> _Three:
    """`given` goes to `normalize_backward` before the weight, which takes that shape."""
    dy, x, axes, scale, mean = given
    if weight is None and any(wanted[1:]):
        weight = wide(scale).new_ones(shape)
    statistics = wide(scale), mean if mean is None else wide(mean)
    found = ops.normalize_backward(
        dy, x, axes, *statistics, shaped("weight", weight, *shape), **flags
    )
    dx, dweight, dbias = (
        x if is_wanted else None for x, is_wanted in zip(found, wanted, strict=True)
    )
    return dx, dweight, dbias


@lowers("native_group_norm")
def _group_norm(x: Tensor, weight: _Maybe, bias: _Maybe, *sizes_and_eps: Any) -> _Three:
    batch, channels, rest, groups, eps = sizes_and_eps
    own = groups, channels // groups, 1
    affine = shaped("weight", weight, *own), shaped("bias", bias, *own)
    y, mean, _, scale = ops.normalize(x.reshape(batch, *own[:2], rest), [2, 3], *affine, eps)
    return y.view(x.shape), mean.view(batch, groups), scale.view(batch, groups)


@lowers("native_group_norm_backward")
def _group_norm_backward(
    dy: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: _Maybe, *sizes_and_mask: Any
) -> _Three:
    batch, channels, rest, groups, wanted = sizes_and_mask
    shape, each = (batch, groups, channels // groups, rest), (batch, groups, 1, 1)
    given = dy.reshape(shape), x.reshape(shape), [2, 3], scale.view(each), mean.view(each)
    dx, *others = gradients(given, weight, (*shape[1:3], 1), wanted)
    dweight, dbias = (shaped("weight", other, channels) for other in others)
    return shaped("input", dx, *x.shape), dweight, dbias


def _rows(x: Tensor, shape: list[int], *affine: _Maybe) -> Tensor:
    """A matrix with a row for all that is normalised together."""
    if not shape or list(x.shape[-len(shape) :]) != shape:
        raise RuntimeError(f"Given normalized_shape={shape}, but got input of size {list(x.shape)}")
    if any(each is not None and list(each.shape) != shape for each in affine):
        raise RuntimeError(f"Expected weight and bias to be of the normalized_shape, {shape}")
    return x.reshape(math.prod(x.shape[: -len(shape)]), math.prod(shape))


@lowers("native_layer_norm")
def _layer_norm(
    x: Tensor, shape: list[int], weight: _Maybe, bias: _Maybe, eps: float, centred: bool = True
) -> _Three:
    rows, kept = _rows(x, shape, weight, bias), (*x.shape[: -len(shape)], *[1] * len(shape))
    affine = (shaped("weight", each, rows.shape[1]) for each in (weight, bias))
    y, mean, _, scale = ops.normalize(rows, [1], *affine, eps, centred=centred)
    return y.view(x.shape), mean.view(kept), scale.view(kept)


@lowers("native_layer_norm_backward")
def _layer_norm_backward(
    dy: Tensor,
    x: Tensor,
    shape: list[int],
    mean: _Maybe,
    scale: Tensor,
    weight: _Maybe,
    _: _Maybe,
    wanted: list[bool],
) -> _Three:
    count, width = (rows := _rows(x, shape)).shape
    statistics = shaped("rstd", scale, count, 1), shaped("mean", mean, count, 1)
    dx, dweight, dbias = gradients(
        (_rows(dy, shape), rows, [1], *statistics), weight, (width,), wanted
    )
    return (
        shaped("input", dx, *x.shape),
        shaped("weight", dweight, *shape),
        shaped("bias", dbias, *shape),
    )


@lowers("_fused_rms_norm")
def _rms_norm(x: Tensor, shape: list[int], weight: _Maybe, eps: float | None) -> tuple[Any, ...]:
    eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps if eps is None else eps
    return _layer_norm(x, shape, weight, None, eps, centred=False)[::2]


@lowers("_fused_rms_norm_backward")
def _rms_norm_backward(
    dy: Tensor, x: Tensor, shape: list[int], scale: Tensor, weight: _Maybe, wanted: list[bool]
) -> tuple[Any, ...]:
    return _layer_norm_backward(dy, x, shape, None, scale, weight, None, [*wanted, False])[:2]


def _sum_beside(x: Tensor, dim: int) -> Tensor:
    total: Tensor = ops.sum(x, [n for n in range(x.dim()) if n != dim % x.dim()], True)
    return total


@lowers("_weight_norm_interface")
def _weight_norm(v: Tensor, g: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    norms = _sum_beside((own := wide(v)) * own, dim).sqrt()
    return (own * (g.reshape(norms.shape) / norms)).to(v.dtype), norms.view(g.shape)


@lowers("_weight_norm_interface_backward")
def _weight_norm_backward(
    dw: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    dot = _sum_beside((dw := wide(dw)) * (own := wide(v)), dim)
    dg = dot / (norms := norms.reshape(dot.shape))
    dv = (dw - own * (dg / norms)) * (g.reshape(dot.shape) / norms)
    return dv.to(v.dtype), dg.view(g.shape).to(g.dtype)
