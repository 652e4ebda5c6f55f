"""Batch normalisation, through which PyTorch also takes instance normalisation."""

import math
from typing import Any

import torch
from torch import Tensor

from seqwire.torch._device.aten.normalization import gradients, shaped
from seqwire.torch._device.calls import ops
from seqwire.torch._device.images import is_channels_last
from seqwire.torch._device.lowerings import lowers

_Maybe = Tensor | None
_Three = tuple[Any, Any, Any]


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
    weight, bias, *running = (shaped(name, each, *own.shape) for name, each in named.items())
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
    dx, *rest = gradients(given, weight, own.shape, wanted, fixed=not training)
    dweight, dbias = (shaped("weight", each, x.shape[1]) for each in rest)
    return dx if dx is None else own.restored(dx), dweight, dbias
