"""Views and changes of layout. They send nothing."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from seqwire._shared.layout import Layout
from seqwire.torch._device import calls, memory
from seqwire.torch._device.lowerings import composite, decomposed, lowers, overloads

for _view in overloads("view as_strided _reshape_alias unfold is_set_to"):
    _kernel = functools.partial(_view._handle.redispatch_boxed, memory.CPU_KERNELS)
    lowers(_view.__name__, direct=True)(_kernel)

decomposed("""
    alias as_strided_ detach diagonal expand permute select.int slice.Tensor split.Tensor
    split_with_sizes squeeze squeeze.dim squeeze.dims t transpose.int unbind.int unsqueeze
    view.dtype sym_is_contiguous sym_numel sym_size.int sym_storage_offset sym_stride.int
""")


@lowers("set_.source_Storage_storage_offset", direct=True)
def _set(
    self: torch.Tensor, storage: Any, offset: int, shape: Sequence[int], strides: Sequence[int] = ()
) -> torch.Tensor:
    if not hasattr(storage := getattr(storage, "_untyped_storage", storage), "allocation"):
        raise RuntimeError(f"cannot give a tensor on {self.device} a storage on {storage.device}")
    layout = Layout(offset, tuple(shape), tuple(strides) or memory.contiguous(shape).strides)
    if (nbytes := memory.reach(layout) * self.itemsize) > storage.nbytes():
        # PyTorch cannot resize this storage. Both then stand for one allocation.
        if nbytes > storage.allocation.nbytes:
            calls.resize(storage.allocation, nbytes)
        storage = memory.storage_of(storage.allocation)
    return memory.place(self, storage, layout)


@lowers("set_.source_Storage", direct=True)
def _set_whole(self: torch.Tensor, storage: Any) -> torch.Tensor:
    return _set(self, storage, 0, [storage.nbytes() // self.itemsize])


@lowers("set_.source_Tensor set_", direct=True)
def _set_like(self: torch.Tensor, source: torch.Tensor | None = None) -> torch.Tensor:
    source = memory.empty([0], self.dtype) if source is None else source
    return _set(self, source.untyped_storage(), *memory.layout_of(source))


@lowers("resize_", direct=True)
def _resize(self: torch.Tensor, shape: Sequence[int], memory_format: Any = None) -> torch.Tensor:
    if memory_format is None and tuple(shape) == self.shape:
        return self
    strides = torch.empty(shape, device="meta", memory_format=memory_format).stride()
    if math.prod(shape) > self.numel() and hasattr(self.untyped_storage(), "has_parts"):
        _set_like(self, self.clone())  # It would grow into the next part. See `lists.cut`.
    return _set(self, self.untyped_storage(), int(self.storage_offset()), shape, strides)


@lowers("record_stream", direct=True)
def _record_stream(self: torch.Tensor, stream: object) -> None:
    """The device has one."""


@composite("_has_compatible_shallow_copy_type")
def _can_share(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Then `Module.to` keeps each parameter's identity, and with it any ties and optimisers."""
    return all(memory.is_here(x) or (x.is_cpu and x.layout == torch.strided) for x in (a, b))
