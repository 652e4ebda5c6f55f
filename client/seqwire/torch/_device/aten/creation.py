"""New tensors, and fills."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from seqwire.torch._device import memory
from seqwire.torch._device.calls import become, ops
from seqwire.torch._device.lowerings import decomposed, lowers
from seqwire.torch._device.promotion import as_element, working_type

decomposed("eye eye.m linspace logspace fill.Scalar fill.Tensor")


@lowers("empty.memory_format", direct=True)
def _empty(shape: Sequence[int], *, memory_format: Any = None, **options: Any) -> torch.Tensor:
    if memory_format in (None, torch.contiguous_format):
        return _empty_strided(shape, None, **options)
    like = torch.empty(shape, device="meta", memory_format=memory_format)
    return _empty_strided(shape, like.stride(), **options)


@lowers("empty_strided", direct=True)
def _empty_strided(shape: Sequence[int], strides: Any, **options: Any) -> torch.Tensor:
    check_device(options.get("device"))
    return memory.empty(shape, options.get("dtype") or torch.get_default_dtype(), strides)


def check_device(device: torch.device | None) -> None:
    if device is not None and device.index not in (None, 0):
        raise RuntimeError(f"there is no {device}: a process has one server, {device.type}:0")


def constant(value: Any, dtype: torch.dtype, shape: Sequence[int] = ()) -> torch.Tensor:
    return _fill(memory.empty(shape, dtype), value)


@lowers("fill_.Scalar fill_.Tensor")
def _fill(self: torch.Tensor, value: Any) -> torch.Tensor:
    if memory.is_here(value):
        if value.dim():
            raise RuntimeError(f"fill_ takes a tensor with no axes, not one of {value.dim()}")
        return self.copy_(value)
    value = as_element(value.item() if isinstance(value, torch.Tensor) else value, self.dtype)
    shape = [
        1 if size and not step else size
        for size, step in zip(self.shape, self.stride(), strict=True)
    ]
    target = self.as_strided(shape, self.stride()) if 0 in self.stride() else self
    ordered = [target.shape[axis] for axis in memory.axis_order(target)]
    if not become(target, lambda: ops.full(ordered, np.asarray(value), self.dtype)):
        ops.cast(np.asarray(value), self.dtype, out=target)
    return self


@lowers("zero_")
def _zero(self: torch.Tensor) -> torch.Tensor:
    return _fill(self, 0)


@lowers("_efficientzerotensor")
def _zeros(shape: Sequence[int], dtype: Any, *_: Any) -> torch.Tensor:
    return constant(0, dtype or torch.get_default_dtype(), shape)


@lowers("arange.start_out")
def _arange(start: Any, end: Any, step: Any, *, out: torch.Tensor) -> torch.Tensor:
    if out.dtype == torch.int64:
        start, end, step = (int(x) if math.isfinite(x) else x for x in (start, end, step))
    if not (step and math.isfinite(start) and math.isfinite(end) and (end - start) * step >= 0):
        raise RuntimeError(f"cannot go from {start} to {end} in steps of {step}")
    count = (
        -((start - end) // step)
        if type(start + end + step) is int
        else math.ceil((end - start) / step)
    )
    dtype = working_type(out.dtype)
    if dtype.is_floating_point:
        values = ops.arange(count, dtype, start, step)
    else:
        values = ops.add_scaled(int(start), ops.arange(count, dtype), int(step))
    return out.resize_(count).copy_(values)


@lowers("linspace.out")
def _linspace(start: Any, end: Any, steps: int, *, out: torch.Tensor) -> torch.Tensor:
    """Each half counts from its own end, so that both ends are exact."""
    if steps < 0:
        raise RuntimeError("number of steps must be non-negative")
    if not out.is_floating_point():
        start, end = int(start), int(end)
    step, half = (end - start) / max(steps - 1, 1), max(steps // 2, 1)
    n = torch.arange(steps, dtype=torch.float64, device=memory.DEVICE)
    values = torch.where(n < half, start + step * n, end - step * (steps - 1 - n))
    return (out if out.numel() == steps else out.resize_(steps)).copy_(values.view(out.shape))
