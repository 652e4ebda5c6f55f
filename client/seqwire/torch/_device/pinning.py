"""Pinned memory, which PyTorch asks of its accelerator and only a C++ backend can give.

Uploads go through a socket, for which pinning does nothing. So plain memory is marked as pinned.
"""

import functools
import warnings
from typing import Any

import torch
from torch import Tensor

from seqwire.torch._device.memory import CPU_KERNELS

_MARK = "counts_as_pinned"


def register(library: torch.library.Library) -> None:
    library.impl("_pin_memory", lambda tensor, *_: _marked(tensor.clone()), "CPU")
    library.impl("is_pinned", lambda tensor, *_: hasattr(tensor.untyped_storage(), _MARK), "CPU")


@functools.cache  # It also keeps the library.
def allow_in_new_tensors() -> torch.library.Library:
    """Let `empty_like` take `pin_memory`. That slows each copy on the CPU by microseconds."""
    allocate = torch.library.get_kernel("aten::empty_strided", "CPU")

    def kernel(*given: Any, pin_memory: bool | None = None, **options: Any) -> Any:
        tensor = allocate.call_boxed(CPU_KERNELS, *given, **options)
        return _marked(tensor) if pin_memory else tensor

    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That PyTorch's kernel is replaced.
        library.impl("empty_strided", kernel, "CPU")
    return library


def _marked(tensor: Tensor) -> Tensor:
    setattr(tensor.untyped_storage(), _MARK, True)
    return tensor
