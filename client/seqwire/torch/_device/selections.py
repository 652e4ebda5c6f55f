"""PyTorch's index tensors, as those that the table takes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from seqwire._shared.checks import broadcasts_to
from seqwire.torch._device import memory
from seqwire.torch._device.dimensions import axis_of, with_axis
from seqwire.torch._device.transfers import on_device

Indexes = Sequence[Tensor | None]
MASKS = (torch.bool, torch.uint8)


class Selection(NamedTuple):
    """Indexes for neighbouring axes of a view, from `axis` on."""

    view: Tensor
    indexes: list[Tensor]
    axis: int

    @property
    def shape(self) -> tuple[int, ...]:
        shapes = [index.shape for index in self.indexes]
        try:
            common = torch.broadcast_shapes(*shapes)
        except RuntimeError:
            problem = "indexing tensors could not be broadcast together with shapes"
            raise IndexError(f"shape mismatch: {problem} {[*map(list, shapes)]}") from None
        return *self.view.shape[: self.axis], *common, *self.view.shape[self.axis + len(shapes) :]


def integers(index: Tensor) -> Tensor:
    if index.dtype not in (torch.int64, torch.int32):
        if index.numel():
            raise RuntimeError(f"Expected dtype int32 or int64 for index, but got {index.dtype}")
        index = index.long()
    return on_device(index)


def by_indexes(x: Tensor, indexes: Indexes) -> Selection:
    """x[indexes], by NumPy's rules. A mask on the device is counted, which waits."""
    if not memory.is_here(x):
        problem = "indices should be either on cpu or on the same device as the indexed tensor"
        raise RuntimeError(f"{problem} ({x.device})")
    by_axis: dict[int, Tensor] = {}
    axis = 0
    for index in indexes:
        if index is None:
            axis += 1
        elif index.dtype in MASKS:
            check_mask(x, index, axis)
            by_axis.update(enumerate(on_device(index.nonzero()).unbind(1), axis))
            axis += index.dim()
        elif index.dtype in (torch.int64, torch.int32):
            by_axis[axis] = on_device(index)
            axis += 1
        else:
            raise IndexError("tensors used as indices must be long, int, byte or bool tensors")
    if axis > x.dim():
        raise IndexError(f"too many indices for tensor of dimension {x.dim()} (got {axis})")
    if not (axes := [*by_axis]):
        return Selection(x.unsqueeze(0), [x.new_zeros((), dtype=torch.int64)], 0)
    if axes[-1] - axes[0] < len(axes):
        return Selection(x, [*by_axis.values()], axes[0])
    return Selection(x.movedim(axes, list(range(len(axes)))), [*by_axis.values()], 0)


def by_vector(x: Tensor, dim: int, index: Tensor) -> Selection:
    """As `index_select` takes it."""
    if index.dim() > 1:
        raise IndexError(f"Index is supposed to be a vector, but has {index.dim()} dimensions")
    return Selection(with_axis(x), [with_axis(integers(index))], axis_of(x, dim))


def check_mask(x: Tensor, mask: Tensor, axis: int) -> None:
    if mask.shape != x.shape[axis : axis + mask.dim()]:
        raise IndexError(
            f"The shape of the mask {list(mask.shape)} does not match the shape of the indexed "
            f"tensor {list(x.shape)} from index {axis} on"
        )


def as_where(x: Tensor, indexes: Indexes, values: Tensor) -> tuple[Tensor, Tensor] | None:
    """The mask and the values, broadcast to x, if x[indexes] = values needs no count: there is one
    index, which is a mask, and all that it selects get the same values."""
    given = [(axis, index) for axis, index in enumerate(indexes) if index is not None]
    if len(given) != 1 or given[0][1].dtype not in MASKS or not memory.is_here(x):
        return None
    axis, mask = given[0]
    check_mask(x, mask, axis)
    after = x.shape[axis + mask.dim() :]
    if values.dtype != x.dtype or not broadcasts_to(values.shape, (*x.shape[:axis], 1, *after)):
        return None
    values = values.expand(*x.shape[:axis], 1, *after)
    values = values.reshape((*x.shape[:axis], *[1] * mask.dim(), *after))
    mask = on_device(mask).bool().reshape((*mask.shape, *[1] * len(after)))
    return mask, values.to(x.device)
