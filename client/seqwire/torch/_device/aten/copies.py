"""Copies, within the device and across the network."""

from typing import Any

import torch

from seqwire.torch._device import memory
from seqwire.torch._device.aten.creation import check_device
from seqwire.torch._device.calls import become, ops
from seqwire.torch._device.lowerings import decomposed, lowers
from seqwire.torch._device.state import DEVICE_TYPE, uncacheable
from seqwire.torch._device.transfers import to_device, to_host

decomposed("""
    copy full full_like ones ones_like zeros zeros_like new_full new_ones new_zeros scalar_tensor
    select_backward slice_backward diagonal_backward
    repeat
""")


@lowers("copy_")
def _copy(self: torch.Tensor, source: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    if self is source:
        return self
    if not memory.is_here(self):
        uncacheable()
        if not self.is_meta:
            order = memory.axis_order(self)
            self.permute(order).copy_(to_host(source.expand(self.shape).permute(order)))
        return self
    if memory.is_here(source):
        _assign(self, source)
    elif source.dim() == 0 and source.is_cpu and not source.is_complex():
        self.fill_(source.to(self.dtype).item())
    else:
        _upload(self, source)
    return self


def _assign(target: torch.Tensor, source: torch.Tensor) -> None:
    source = source if source.shape == target.shape else source.expand(target.shape)
    if not become(
        target, lambda: ops.cast(source.permute(memory.axis_order(target)), target.dtype)
    ):
        ops.cast(source, target.dtype, out=target)


def _upload(target: torch.Tensor, source: torch.Tensor) -> None:
    """The conversion happens on the side that leaves fewer bytes to send."""
    source = source.cpu()
    if source.itemsize >= target.itemsize or source.dtype not in memory.TORCH_DTYPES.values():
        source = source.to(target.dtype)
    same = (source.shape, source.dtype) == (target.shape, target.dtype)
    if not (same and become(target, lambda: to_device(source.permute(memory.axis_order(target))))):
        _assign(target, to_device(source))


@lowers("_to_copy")
def _to_copy(
    self: torch.Tensor,
    dtype: torch.dtype | None,
    layout: torch.layout | None,
    device: torch.device | None,
    pin_memory: bool | None,
    non_blocking: bool,
    memory_format: Any,
) -> torch.Tensor:
    """PyTorch's own would want pinned memory for `non_blocking`."""
    if layout not in (None, torch.strided):
        raise NotImplementedError(f"the {DEVICE_TYPE} device has no {layout}")
    if device is not None and device.type == DEVICE_TYPE:
        check_device(device)
    memory_format = memory_format or torch.preserve_format
    result = torch.empty_like(self, dtype=dtype, device=device, memory_format=memory_format)
    # A lazy module's parameter is empty, and refuses to give its `shape`.
    return result if torch.nn.parameter.is_lazy(self) else _copy(result, self)


@lowers("clone")
def _clone(self: torch.Tensor, memory_format: Any) -> torch.Tensor:
    return _to_copy(self, None, None, None, None, False, memory_format)


def _scatter(name: str) -> None:
    @lowers(f"{name}_scatter")
    def lowering(x: torch.Tensor, source: torch.Tensor, *place: Any) -> torch.Tensor:
        part = getattr(torch.ops.aten, name)(result := x.clone(), *place)
        if part.shape != source.shape:
            raise RuntimeError(f"expected src of the shape {part.shape}, but got {source.shape}")
        part.copy_(source)
        return result


for _name in ("select", "slice", "diagonal"):
    _scatter(_name)


@lowers("_local_scalar_dense")
def _item(self: torch.Tensor) -> Any:
    return to_host(self).item()


@lowers("equal")
def _equal(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.shape == b.shape and not _item(ops.sum(a != b))
