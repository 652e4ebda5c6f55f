"""Making, saving and loading the device's storages."""

from typing import Any

import torch

from seqwire.torch._device import memory
from seqwire.torch._device.state import DEVICE_TYPE

_BEFORE_PYTORCHS = 1  # A priority among its taggers.
_BASE: Any = torch._C.StorageBase


def register() -> None:
    # A saved tensor then loads on the CPU, on a machine with no seqwire too.
    torch.serialization.register_package(
        _BEFORE_PYTORCHS, lambda s: "cpu" if s.device.type == DEVICE_TYPE else None, lambda *_: None
    )
    torch.UntypedStorage.__new__ = staticmethod(_new_storage)  # type: ignore[method-assign]
    torch.UntypedStorage._write_file = _write_file  # type: ignore[method-assign]
    torch.UntypedStorage._set_from_file = _set_from_file  # type: ignore[method-assign]


def _new_storage(cls: Any, *sizes: Any, **options: Any) -> Any:
    """`torch.load` and `deepcopy` make storages. PyTorch would ask a C++ allocator for them."""
    if (device := options.get("device")) is None or torch.device(device).type != DEVICE_TYPE:
        return torch._C.StorageBase.__new__(cls, *sizes, **options)
    if sizes and not isinstance(sizes[0], int):
        return torch.tensor(sizes[0], dtype=torch.uint8, device=device).untyped_storage()
    return memory.storage_of(memory.Allocation(sizes[0] if sizes else 0))


def _write_file(self: Any, *given: Any) -> Any:
    """`pickle` and the old format of `torch.save` would follow a storage's pointer."""
    source = self.cpu() if self.device.type == DEVICE_TYPE else self
    return _BASE._write_file(source, *given)


def _set_from_file(self: Any, *given: Any) -> Any:
    if self.device.type != DEVICE_TYPE:
        return _BASE._set_from_file(self, *given)
    return self.copy_(
        _BASE._set_from_file(torch.UntypedStorage(self.nbytes(), device="cpu"), *given)
    )
