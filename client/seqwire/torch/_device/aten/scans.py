"""Running sums, products and extremes."""

from typing import Any

import torch
from torch import Tensor

from seqwire.torch._device.calls import ops
from seqwire.torch._device.dimensions import along, axis_of, with_axis
from seqwire.torch._device.lowerings import decomposed, lowers
from seqwire.torch._device.promotion import working_type

decomposed("logcumsumexp")


def _scan(x: Tensor, dim: int, combine: str) -> Any:
    running = ops.scan(with_axis(x).to(working_type(x.dtype)), axis_of(x, dim), combine)
    return running.view(x.shape).to(x.dtype)


def _total(combine: str) -> None:
    @lowers(f"cum{combine}")
    def lowering(x: Tensor, dim: int, dtype: Any, *, out: Tensor | None = None) -> Any:
        own = x.dtype if x.is_floating_point() else torch.int64
        return _scan(x.to(dtype or getattr(out, "dtype", own)), dim, combine)


def _extreme(combine: str) -> None:
    @lowers(f"cum{combine}")
    def lowering(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
        values, axis = _scan(x, dim, combine), axis_of(x, dim)
        positions = along(ops.arange(with_axis(x).shape[axis]), axis, x.dim())
        latest = torch.where((x == values) | x.isnan(), positions, 0)
        return values, _scan(latest, axis, "max").view(x.shape)


_total("sum")
_total("prod")
_extreme("max")
_extreme("min")


@lowers("_logcumsumexp")
def _logcumsumexp(x: Tensor, dim: int) -> Any:
    return _scan(x, dim, "logsumexp")
