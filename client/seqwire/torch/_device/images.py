"""What PyTorch's operations on [batch, channels, *size] share."""

import torch
from torch import Tensor

from seqwire.torch._device.state import DEVICE_TYPE

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def is_channels_last(x: Tensor) -> bool:
    """As PyTorch decides it: by the order of the strides, which may leave gaps."""
    if x.dim() not in _CHANNELS_LAST or not (x.numel() and x.stride(1)):
        return False
    least = 0
    for axis in (1, *range(x.dim() - 1, 1, -1), 0):
        if x.stride(axis) < least or (axis == 0 and least == x.stride(1)):
            return False
        least = x.stride(axis) * x.shape[axis]
    return True


def laid_out(result: Tensor, *like: Tensor) -> Tensor:
    """Channels-last if any of the others is."""
    if any(map(is_channels_last, like)):
        return result.to(memory_format=_CHANNELS_LAST[result.dim()])
    return result


def require_floats(x: Tensor, what: str) -> None:
    if not x.is_floating_point():
        raise NotImplementedError(f"on {DEVICE_TYPE}, {what} takes floating types, not {x.dtype}")
