"""Random numbers."""

import numpy as np
import torch
from torch import Tensor

from seqwire.torch._device import memory
from seqwire.torch._device.calls import ops
from seqwire.torch._device.generator import GENERATOR
from seqwire.torch._device.lowerings import lowers
from seqwire.torch._device.promotion import pointwise


@lowers("native_dropout")
def _dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x, torch.ones_like(x, dtype=torch.bool)
    order = memory.axis_order(x)
    y, mask = ops.dropout(x.permute(order), np.array(GENERATOR.draw()), p)
    back = [order.index(axis) for axis in range(x.dim())]
    return y.permute(back), mask.permute(back)


@lowers("native_dropout_backward")
def _dropout_backward(dy: Tensor, mask: Tensor, scale: float) -> Tensor:
    return pointwise("dropout_backward", dy, mask, scale)
