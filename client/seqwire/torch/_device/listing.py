"""Which of ATen's operations the device has."""

import functools

import torch
from torch._ops import OpOverload

from seqwire.torch._device import aten  # noqa: F401
from seqwire.torch._device.lowerings import COMPOSITES, DECOMPOSED, LOWERINGS, overloads


@functools.cache
def listed() -> frozenset[OpOverload]:
    """Their in-place and `out=` forms go with them."""
    return frozenset([*LOWERINGS, *DECOMPOSED, *COMPOSITES])


def has(operation: OpOverload) -> bool:
    """Whether it is listed, or is the `out=` form of one that is."""
    others = (getattr(operation.overloadpacket, n) for n in operation.overloadpacket.overloads())
    is_out = any(each.is_out for each in operation._schema.arguments)
    return operation in listed() or (is_out and any(each in listed() for each in others))


def core() -> list[OpOverload]:
    """Those that PyTorch tags as its core set."""
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    every = overloads(" ".join(name.removeprefix("aten::") for name in names))
    return [each for each in every if torch.Tag.core in each.tags]
