"""Other libraries' arrays as NumPy's, without importing those libraries."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import invalid

_HOST_MEMORY = (1, 3, 11)  # DLPack's device types: the CPU, and what CUDA and ROCm have pinned.
_ON_THE_CPU = "one in this process's main memory: copy it there first, as `.cpu()` does"


def as_array(name: str, value: Any) -> NDArray[Any]:
    """Share the memory where NumPy can. PyTorch's bfloat16 comes as float32."""
    if is_torch(value):
        if value.device.type != "cpu":
            raise invalid(name, f"a tensor on {value.device}", _ON_THE_CPU)
        value = (value.float() if _is_torch_bfloat16(value) else value).numpy(force=True)
    elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        if (device := value.__dlpack_device__()[0]) not in _HOST_MEMORY:
            raise invalid(name, f"an array on a device of DLPack type {int(device)}", _ON_THE_CPU)
        value = np.from_dlpack(value)
    return np.asarray(value)


def bfloat16_bits(value: Any) -> Any:
    """A PyTorch tensor of bfloat16 as one of uint16, with the same bytes. Else None."""
    return value.view(sys.modules["torch"].uint16) if _is_torch_bfloat16(value) else None


def is_torch(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _is_torch_bfloat16(value: Any) -> bool:
    return is_torch(value) and value.dtype is sys.modules["torch"].bfloat16
