"""Elementwise operations on lists of tensors, in one call each, whatever their numbers are.

An optimiser's numbers change at every step. So they are uploaded first, and the cached part of a
lowering sees only tensors.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from seqwire._shared.checks import MAX_PARTS, Shape, broadcasts_to
from seqwire._shared.operations.updates import SLOTS
from seqwire._tensor.uploads import upload_pieces
from seqwire.torch._device import memory
from seqwire.torch._device.calls import from_native, ops
from seqwire.torch._device.state import STATE

# A list of tensors; or one tensor with a number for all of them, or with one for each.
Operand = list[Tensor] | Tensor

_reinterpret = torch._C._dynamo.guards._reinterpret_tensor  # type: ignore[attr-defined]


def number_type(like: Tensor) -> torch.dtype:
    return torch.float64 if like.dtype == torch.float64 else torch.float32


def uploaded(numbers: ArrayLike, dtype: torch.dtype) -> Tensor:
    name = memory.dtype_name(dtype)
    with np.errstate(over="ignore"):
        values = np.array(numbers, name)
    data = memoryview(values.tobytes())
    return from_native(upload_pieces(STATE.link, values.shape, name, lambda a, b: data[a:b]))


def is_uniform(tensors: Sequence[Tensor]) -> bool:
    """Whether they can be one argument: floats of one type, all on the device."""
    return 0 < len(tensors) <= MAX_PARTS and all(
        x.dtype == tensors[0].dtype and x.is_floating_point() and memory.is_here(x) for x in tensors
    )


def fits(function: str, out: list[Tensor] | None, operands: Sequence[Operand]) -> bool:
    """Whether `for_each` gives what PyTorch would."""
    lists = [each for each in (out, *operands) if isinstance(each, list)]
    first = lists[0]
    is_regular = all(
        len(each) == len(first)
        and is_uniform(each)
        and (function == "copy" or each[0].dtype == first[0].dtype)
        and all(broadcasts_to(x.shape, like.shape) for x, like in zip(each, first, strict=True))
        for each in lists
    )
    return is_regular and not (out and _depends_on_order(out, lists))


def _depends_on_order(out: list[Tensor], lists: list[list[Tensor]]) -> bool:
    """Whether what is written at one place of the lists may be read or written at another."""
    written = {*map(memory.allocation_of, out)}
    spans = {
        (id(allocation), *memory.layout_of(x).bounds(), place)
        for each in lists
        for place, x in enumerate(each)
        if x.numel() and (allocation := memory.allocation_of(x)) in written
    }
    pairs = itertools.pairwise(sorted(spans))
    return any(a[0] == b[0] and b[1] <= a[2] for a, b in pairs)


def for_each(
    function: str, out: list[Tensor] | None, *operands: Operand, unless: Tensor | None = None
) -> Any:
    """Write to `out`, or return the results end to end."""
    lists = {slot: x for slot, x in zip(SLOTS, operands, strict=False) if isinstance(x, list)}
    dtype = number_type((out or next(iter(lists.values())))[0])
    numbers = [x.to(dtype) for x in operands if isinstance(x, Tensor)]
    return ops.for_each(function, **lists, numbers=numbers or None, unless=unless, out=out)


def cut(vector: Tensor, shapes: Sequence[Any]) -> list[Tensor]:
    """Its consecutive parts. They are no views, so each has its own version and history."""
    vector.untyped_storage().has_parts = True  # type: ignore[attr-defined]
    return [_reinterpret(vector, *each) for each in _parts(tuple(shapes))]


@functools.lru_cache(64)
def _parts(shapes: tuple[Shape, ...]) -> list[tuple[Shape, Shape, int]]:
    layouts = [*map(memory.contiguous, shapes)]
    starts = itertools.accumulate((each.size for each in layouts), initial=0)
    return [(*layout[1:], start) for layout, start in zip(layouts, starts, strict=False)]
