"""The device's tensors. They are PyTorch's own, and each storage has an `Allocation` attached.

So views, aliasing, version counters and lifetimes are PyTorch's. A storage's pointer only tells it
from others: nothing may follow it.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from seqwire._link import Handle
from seqwire._shared.checks import DTYPES, ITEM_BYTES, Shape
from seqwire._shared.layout import Layout
from seqwire.torch._device.state import DEVICE_TYPE, STATE

TORCH_DTYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in DTYPES}
PLAIN_TYPES = frozenset([torch.Tensor, torch.nn.Parameter])  # A subclass may override operations.
_NAMES = {dtype: name for name, dtype in TORCH_DTYPES.items()}

# The CPU's kernels for views and for `set_` touch no data, so they serve this device too.
CPU_KERNELS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_set = torch.ops.aten.set_.source_Storage_storage_offset._handle.redispatch_boxed
_new_storage, _blank = (
    torch._C._construct_storage_from_data_pointer,
    torch._C._acc.create_empty_tensor,
)
DEVICE = torch.device("privateuseone", 0)

Form = tuple[Shape, str, int]  # Shape, type, and the session's serial.


class Allocation:
    """A tensor on the server. Without a handle it is yet to be made, as after `torch.empty`.

    Attributes:
        form: all that a call's encoding depends on, or None without a handle.
    """

    __slots__ = ("__weakref__", "form", "handle", "nbytes")

    def __init__(self, nbytes: int, handle: Handle | None = None, form: Form | None = None) -> None:
        self.nbytes, self.handle, self.form = nbytes, handle, form

    def take(self, handle: Handle, shape: Shape, dtype: str) -> None:
        self.handle, self.form = handle, (shape, dtype, STATE.serial)


def dtype_name(dtype: torch.dtype) -> str:
    if dtype not in _NAMES:
        raise NotImplementedError(f"the {DEVICE_TYPE} device has no {dtype}")
    return _NAMES[dtype]


def is_here(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.device == DEVICE


def allocation_of(tensor: torch.Tensor) -> Allocation:
    allocation: Allocation | None = getattr(tensor.untyped_storage(), "allocation", None)
    if allocation is None:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{DEVICE_TYPE}:0 and {tensor.device}!"
        )
    return allocation


def layout_of(tensor: torch.Tensor) -> Layout:
    return Layout(int(tensor.storage_offset()), tuple(tensor.size()), tensor.stride())


def storage_of(allocation: Allocation) -> torch.UntypedStorage:
    storage: Any = _new_storage(id(allocation) << 16, DEVICE, allocation.nbytes)
    storage.allocation = allocation
    return storage  # type: ignore[no-any-return]


def tensor_of(allocation: Allocation, dtype: torch.dtype, layout: Layout) -> torch.Tensor:
    tensor: torch.Tensor = _blank((0,), dtype)
    _set(CPU_KERNELS, tensor, storage_of(allocation), *layout)
    return tensor


def place(tensor: torch.Tensor, storage: torch.UntypedStorage, layout: Layout) -> torch.Tensor:
    _set(CPU_KERNELS, tensor, storage, *layout)
    return tensor


def whole(handle: Handle, shape: Shape, dtype: str) -> torch.Tensor:
    """A tensor that the server has made, or is about to."""
    allocation = Allocation(math.prod(shape) * ITEM_BYTES[dtype])
    allocation.take(handle, shape, dtype)
    return tensor_of(allocation, TORCH_DTYPES[dtype], contiguous(shape))


def empty(shape: Sequence[int], dtype: torch.dtype, strides: Shape | None = None) -> torch.Tensor:
    """It takes no memory until it is used, and may become an operation's result instead."""
    dtype_name(dtype)
    if min(shape, default=0) < 0:
        raise RuntimeError(f"Trying to create tensor with negative dimension: {list(shape)}")
    layout = contiguous(shape) if strides is None else Layout(0, tuple(shape), tuple(strides))
    return tensor_of(Allocation(reach(layout) * dtype.itemsize), dtype, layout)


def contiguous(shape: Sequence[int]) -> Layout:
    return _contiguous(tuple(shape))


@functools.lru_cache(1024)
def _contiguous(shape: Shape) -> Layout:
    """PyTorch's strides pass over an empty axis."""
    return Layout(0, shape, Layout.dense(tuple(size or 1 for size in shape)).strides)


def reach(layout: Layout) -> int:
    """The elements that a storage needs for it."""
    return layout.bounds()[1] + 1 if layout.size else 0


def axis_order(tensor: torch.Tensor) -> list[int]:
    """Its axes, from the largest stride to the smallest."""
    return sorted(range(tensor.dim()), key=tensor.stride, reverse=True)


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it has neither gaps nor repeats, in any order of its axes."""
    return tensor.is_contiguous() or tensor.permute(axis_order(tensor)).is_contiguous()
