"""What `torch.accelerator` would ask of a C++ backend."""

from typing import Any, NoReturn

import torch

from seqwire.torch._device import module


def register() -> None:
    replacements = {
        "synchronizeDevice": module.synchronize,
        "isAllocatorInitialized": module.is_initialized,
        "emptyCache": module.empty_cache,
        "emptyHostCache": module.empty_cache,
        "getDeviceStats": _statistics,
        "getMemoryInfo": module.mem_get_info,
        "resetAccumulatedStats": _reset,
        "resetPeakStats": _reset,
    }
    for name, function in replacements.items():
        setattr(torch._C, f"_accelerator_{name}", function)
    for holder in (torch.accelerator, torch.accelerator.memory):
        vars(holder).update(max_memory_allocated=_peak, max_memory_reserved=_peak)


def _statistics(device: int) -> dict[str, Any]:
    present = {"all": {"current": module.memory_allocated()}}
    return {"allocated_bytes": present, "reserved_bytes": present}


def _reset(device: int) -> None:
    """The statistics have no past."""


def _peak(device: object = None, /) -> NoReturn:
    raise NotImplementedError("the server keeps no peak of a session's memory")
