"""Special functions that models need while they are built."""

import math
from typing import Any

import torch
from torch import Tensor

from seqwire.torch._device.aten.creation import check_device
from seqwire.torch._device.lowerings import lowers
from seqwire.torch._device.promotion import floating, wide
from seqwire.torch._device.transfers import to_device

_WINITZKI = 0.147  # With it, his formula for erfinv has two or three correct digits.


@lowers("erfinv")
def _erfinv(x: Tensor) -> Tensor:
    """Truncated normal initialisation uses it. Each of Halley's steps triples the digits."""
    dtype = floating(x.dtype)
    size = wide(x.to(dtype)).abs()
    log = (-size * size).log1p()
    half, scaled = log / 2 + 2 / (math.pi * _WINITZKI), -log / _WINITZKI
    y = (scaled / ((half * half + scaled).sqrt() + half)).sqrt()
    for _ in range(3 if dtype == torch.float64 else 2):
        error = torch.where(size < 0.5, y.erf() - size, 1 - size - y.erfc())
        y = y - error / (2 / math.sqrt(math.pi) * (-y * y).exp() + y * error)
    return y.masked_fill(size == 1, math.inf).copysign(x).to(dtype)


@lowers("kaiser_window kaiser_window.periodic kaiser_window.beta")
def _kaiser_window(*given: Any) -> Tensor:
    """PyTorch's kernel for all devices needs C++ code of each, so the client computes it."""
    *options, dtype, _, device, _ = given
    check_device(device)
    return to_device(torch.kaiser_window(*options, dtype=dtype, device="cpu"))
