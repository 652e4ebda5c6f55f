"""Normalisation. As on CUDA, the saved statistics of 16-bit tensors are float32."""

import math
from typing import Any

import torch
from torch import Tensor

from seqwire.torch._device.calls import ops
from seqwire.torch._device.images import is_channels_last, wide
from seqwire.torch._device.lowerings import lowers
from seqwire.torch._device.state import uncacheable

_Maybe = Tensor | None
_Three = tuple[Any, Any, Any]


def _shaped(name: str, x: _Maybe, *shape: int) -> _Maybe:
    if x is not None and x.numel() != math.prod(shape):
        raise RuntimeError(f"{name} should contain {math.prod(shape)} elements not {x.numel()}")
    return x if x is None else x.reshape(shape)


def _gradients(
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
        dy, x, axes, *statistics, _shaped("weight", weight, *shape), **flags
    )
    dx, dweight, dbias = (
        x if is_wanted else None for x, is_wanted in zip(found, wanted, strict=True)
    )
    return dx, dweight, dbias


class _Channels:
    """Batch norm's tensors as [batch, channels, rest], or as a matrix if the channels are last."""

    def __init__(self, x: Tensor) -> None:
        self._like, self._are_last = x.shape, x.dim() == 2 or is_channels_last(x)
        self.count = x.shape[0] * math.prod(x.shape[2:])
        self.axes = [0] if self._are_last else [0, 2]
        self.shape = (1, x.shape[1]) if self._are_last else (1, x.shape[1], 1)

    def merged(self, x: Tensor) -> Tensor:
        if self._are_last:
            return x.movedim(1, -1).reshape(self.count, x.shape[1])
        return x.reshape(*x.shape[:2], math.prod(x.shape[2:]))

    def restored(self, y: Tensor) -> Tensor:
        batch, channels, *rest = self._like
        return (
            y.view(batch, *rest, channels).movedim(-1, 1) if self._are_last else y.view(self._like)
        )


def _update(running: _Maybe, value: Tensor, momentum: float) -> None:
    if running is not None and running.dtype == value.dtype:
        running.lerp_(value, momentum)
    elif running is not None:
        running.copy_(running.to(value.dtype).lerp(value, momentum))


@lowers("native_batch_norm _native_batch_norm_legit")
def _batch_norm(
    x: Tensor,
    weight: _Maybe,
    bias: _Maybe,
    running_mean: _Maybe,
    running_var: _Maybe,
    training: bool,
    momentum: float,
    eps: float,
) -> _Three:
    own = _Channels(x)
    named = {
        "weight": weight,
        "bias": bias,
        "running_mean": running_mean,
        "running_var": running_var,
    }
    weight, bias, *running = (_shaped(name, each, *own.shape) for name, each in named.items())
    given = own.merged(x), own.axes, weight, bias, eps
    if not training:
        if running_mean is None or running_var is None:
            raise RuntimeError("running_mean and running_var must be defined in evaluation mode")
        y, mean, _, _ = ops.normalize(*given, *running)
        return own.restored(y), mean.new_empty(0), mean.new_empty(0)
    if not x.numel():
        raise RuntimeError(f"input tensor must have at least one element, but got {list(x.shape)}")
    y, mean, variance, scale = ops.normalize(*given)
    _update(running_mean, mean.flatten(), momentum)
    if running_var is not None:
        correction = own.count / (own.count - 1) if own.count > 1 else math.nan
        _update(running_var, variance.flatten() * correction, momentum)
    return own.restored(y), mean.flatten(), scale.flatten()


@lowers("_native_batch_norm_legit.out")
def _batch_norm_into(*given: Any, **outs: Tensor) -> Any:
    """The other forms follow only from an operation that writes nothing."""
    uncacheable()
    pairs = zip(("out", "save_mean", "save_invstd"), _batch_norm(*given), strict=True)
    return tuple(outs[name].resize_(each.shape).copy_(each) for name, each in pairs)


@lowers("_native_batch_norm_legit.no_stats")
def _batch_norm_alone(x: Tensor, weight: _Maybe, bias: _Maybe, *options: Any) -> _Three:
    return _batch_norm(x, weight, bias, None, None, *options)


@lowers("_native_batch_norm_legit_no_training")
def _batch_norm_fixed(*given: Any) -> _Three:
    return _batch_norm(*given[:5], False, *given[5:])  # type: ignore[call-arg]


def _with_reserve(name: str, training: bool) -> None:
    @lowers(name)
    def lowering(*given: Any) -> tuple[Tensor, ...]:
        given = *given[:5], training, *given[5:]
        return *_batch_norm(*given), given[0].new_empty(0, dtype=torch.uint8)


_with_reserve("_batch_norm_with_update", True)
_with_reserve("_batch_norm_no_update", False)


@lowers("native_batch_norm_backward batch_norm_backward")
def _batch_norm_backward(
    dy: Tensor,
    x: Tensor,
    weight: _Maybe,
    running_mean: Tensor,
    running_var: Tensor,
    mean: Tensor,
    scale: Tensor,
    training: bool,
    eps: float,
    wanted: list[bool],
    *_: Tensor,
) -> _Three:
    own = _Channels(x)
    if not training:
        mean, scale = (
            each.to(torch.promote_types(x.dtype, torch.float32))
            for each in (running_mean, running_var)
        )
        scale = (scale + eps).rsqrt()
    given = own.merged(dy), own.merged(x), own.axes, scale.view(own.shape), mean.view(own.shape)
    dx, *rest = _gradients(given, weight, own.shape, wanted, fixed=not training)
    dweight, dbias = (_shaped("weight", each, x.shape[1]) for each in rest)
    return dx if dx is None else own.restored(dx), dweight, dbias


@lowers("native_group_norm")
def _group_norm(x: Tensor, weight: _Maybe, bias: _Maybe, *sizes_and_eps: Any) -> _Three:
    batch, channels, rest, groups, eps = sizes_and_eps
    own = groups, channels // groups, 1
    affine = _shaped("weight", weight, *own), _shaped("bias", bias, *own)
    y, mean, _, scale = ops.normalize(x.reshape(batch, *own[:2], rest), [2, 3], *affine, eps)
    return y.view(x.shape), mean.view(batch, groups), scale.view(batch, groups)


@lowers("native_group_norm_backward")
def _group_norm_backward(
    dy: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: _Maybe, *sizes_and_mask: Any
) -> _Three:
    batch, channels, rest, groups, wanted = sizes_and_mask
    shape, each = (batch, groups, channels // groups, rest), (batch, groups, 1, 1)
    given = dy.reshape(shape), x.reshape(shape), [2, 3], scale.view(each), mean.view(each)
    dx, *others = _gradients(given, weight, (*shape[1:3], 1), wanted)
    dweight, dbias = (_shaped("weight", other, channels) for other in others)
    return _shaped("input", dx, *x.shape), dweight, dbias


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
    affine = (_shaped("weight", each, rows.shape[1]) for each in (weight, bias))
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
    statistics = _shaped("rstd", scale, count, 1), _shaped("mean", mean, count, 1)
    dx, dweight, dbias = _gradients(
        (_rows(dy, shape), rows, [1], *statistics), weight, (width,), wanted
    )
    return (
        _shaped("input", dx, *x.shape),
        _shaped("weight", dweight, *shape),
        _shaped("bias", dbias, *shape),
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
