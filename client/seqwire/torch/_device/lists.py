"""Elementwise operations on lists of tensors, in one call each, whatever their numbers are.

An optimiser's numbers change at every step. So they are uploaded first, and the cached part of a
lowering sees only tensors.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqwire._shared.checks import MAX_PARTS, broadcasts_to
from seqwire._shared.layout import Layout
from seqwire._shared.operations.updates import SLOTS
from seqwire._tensor.host import HostArray
from seqwire._tensor.uploads import upload
from seqwire.torch._device import memory
from seqwire.torch._device.calls import from_native, ops
from seqwire.torch._device.state import STATE

# A list of tensors; or one tensor with a number for all of them, or with one for each.
Operand = list[Tensor] | Tensor


def number_type(like: Tensor) -> torch.dtype:
    return torch.float64 if like.dtype == torch.float64 else torch.float32


def uploaded(numbers: float | Sequence[float], dtype: torch.dtype) -> Tensor:
    name = memory.dtype_name(dtype)
    with np.errstate(over="ignore"):
        values = np.array(numbers, name)
    return from_native(upload(STATE.link, HostArray("numbers", values, name)))


def is_uniform(tensors: Sequence[Tensor]) -> bool:
    """Whether they can be one argument: floats of one type, all on the device."""
    return 0 < len(tensors) <= MAX_PARTS and all(
        x.dtype == tensors[0].dtype and x.is_floating_point() and memory.is_here(x) for x in tensors
    )


def fits(function: str, out: list[Tensor] | None, operands: Sequence[Operand]) -> bool:
    """Whether `for_each` gives what PyTorch would."""
    lists = [each for each in (out, *operands) if isinstance(each, list)]
    first = lists[0]
    return all(
        len(each) == len(first)
        and is_uniform(each)
        and (function == "copy" or each[0].dtype == first[0].dtype)
        and all(broadcasts_to(x.shape, like.shape) for x, like in zip(each, first, strict=True))
        for each in lists
    )


def for_each(
    function: str, out: list[Tensor] | None, *operands: Operand, unless: Tensor | None = None
) -> Any:
    """Write to `out`, or return the results end to end."""
    lists = {slot: x for slot, x in zip(SLOTS, operands, strict=False) if isinstance(x, list)}
    dtype = number_type((out or next(iter(lists.values())))[0])
    numbers = [x.to(dtype) for x in operands if isinstance(x, Tensor)]
    return ops.for_each(function, **lists, numbers=numbers or None, unless=unless, out=out)


def cut(vector: Tensor, shapes: Sequence[Sequence[int]]) -> list[Tensor]:
    """Its consecutive parts. They are no views, so each has its own version and history."""
    storage, dtype = vector.untyped_storage(), vector.dtype
    storage.has_parts = True  # type: ignore[attr-defined]
    dense = {shape: memory.contiguous(shape) for shape in {*map(tuple, shapes)}}
    layouts = [dense[tuple(shape)] for shape in shapes]
    starts = itertools.accumulate((each.size for each in layouts), initial=0)
    return [
        memory.place(memory.blank(dtype), storage, Layout(start, *layout[1:]))
        for start, layout in zip(starts, layouts, strict=False)
    ]
