"""Dropout, and the ReLU with random slopes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from seqwire.torch._device import memory
from seqwire.torch._device.aten.random import fill_uniformly, new_key
from seqwire.torch._device.calls import ops
from seqwire.torch._device.lowerings import decomposed, lowers
from seqwire.torch._device.promotion import pointwise

decomposed("rrelu_with_noise_backward")


@lowers("rrelu_with_noise")
def _rrelu(x: Tensor, noise: Tensor, low: Any, high: Any, training: bool, source: Any) -> Any:
    if not training:
        return pointwise("leaky_relu", x, (low + high) / 2)
    return x * fill_uniformly(noise, low, high, source).masked_fill_(x > 0, 1)


@lowers("rrelu_with_noise_")
def _rrelu_in_place(x: Tensor, *rest: Any) -> Tensor:
    return x.copy_(_rrelu(x, *rest))


def _with_key(_: Any, dropout: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, p, train: dropout(x, p, train, None if train is False else new_key())


@lowers("native_dropout", outer=_with_key)
def _dropout(x: Tensor, p: float, train: bool | None, key: Tensor) -> tuple[Tensor, Tensor]:
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    order = memory.axis_order(x)
    y, mask = ops.dropout(x.permute(order), key, p)
    back = [order.index(axis) for axis in range(x.dim())]
    return y.permute(back), mask.permute(back)


@lowers("native_dropout_backward")
def _dropout_backward(dy: Tensor, mask: Tensor, scale: float) -> Tensor:
    return pointwise("dropout_backward", dy, mask, scale)
