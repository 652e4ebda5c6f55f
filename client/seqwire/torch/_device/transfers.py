"""Copies between the client's memory and the device."""

import numpy as np
import torch

from seqwire._link.waiting import finish_now
from seqwire._tensor.host import Download, HostArray
from seqwire._tensor.uploads import upload
from seqwire.torch._device import memory
from seqwire.torch._device.calls import from_native, native
from seqwire.torch._device.state import STATE


def to_device(tensor: torch.Tensor) -> torch.Tensor:
    """A contiguous copy of a tensor on the CPU. It does not wait."""
    dtype = memory.dtype_name(tensor.dtype)
    values = tensor if dtype == "bfloat16" else tensor.numpy(force=True)
    return from_native(upload(STATE.link, HostArray("tensor", values, dtype)))


def to_host(tensor: torch.Tensor) -> torch.Tensor:
    """A contiguous copy on the CPU."""
    source = native(tensor)
    bits = "int16" if source.dtype == "bfloat16" else source.dtype  # NumPy has no bfloat16.
    values: np.ndarray = finish_now(
        STATE.link.call(source._read_command(), Download(source.shape, bits))
    )
    return torch.from_numpy(values).view(tensor.dtype)


def on_device(tensor: torch.Tensor) -> torch.Tensor:
    """For indexes and lengths, which PyTorch lets come from the CPU."""
    return tensor if memory.is_here(tensor) else to_device(tensor)
