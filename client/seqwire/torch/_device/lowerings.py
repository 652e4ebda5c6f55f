"""The ATen operations that the device has. The modules of `aten/` enter them.

A lowering computes an operation's functional form with `ops`, or with other functions of PyTorch.
It gets every argument of the schema by position, with the defaults filled in, and returns new
tensors. Its calls are cached, so they may depend only on its arguments' shapes, strides, types and
numbers, and on a `state.setting`. If it reads, uploads or calls `uncacheable`, it runs each time.

The in-place and `out=` forms follow from the functional one. A lowering with the keyword `out` may
write its result there, and return that.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch._ops import OpOverload

_F = TypeVar("_F", bound=Callable[..., Any])


class Lowering(NamedTuple):
    """
    Attributes:
        is_direct: whether it is the kernel as it stands, with no cache and no other forms.
        outer: makes the kernel, from the operation and the cached function. That kernel chooses
            the function's arguments, so it can keep changing numbers out of the cache.
    """

    function: Callable[..., Any]
    is_direct: bool = False
    outer: Callable[..., Callable[..., Any]] | None = None


LOWERINGS: dict[OpOverload, Lowering] = {}
# Those that PyTorch's own decompositions, or its composite kernels, reduce to the lowerings.
DECOMPOSED: list[OpOverload] = []
# Composite ones that are taken whole. Each function gets PyTorch's arguments, above autograd.
COMPOSITES: dict[OpOverload, Callable[..., Any]] = {}


def overloads(names: str) -> list[OpOverload]:
    """Of names such as "add.Tensor neg". One that this version of PyTorch lacks is left out."""
    parts = (f"{name}.default".split(".")[:2] for name in names.split())
    found = (getattr(getattr(torch.ops.aten, name, None), which, None) for name, which in parts)
    return [each for each in found if each is not None]


def lowers(
    names: str,
    direct: bool = False,
    outer: Callable[..., Callable[..., Any]] | None = None,
) -> Callable[[_F], _F]:
    def decorate(function: _F) -> _F:
        for operation in overloads(names):
            if operation in LOWERINGS:
                raise ValueError(f"{operation} has two lowerings")
            LOWERINGS[operation] = Lowering(function, direct, outer)
        return function

    return decorate


def decomposed(names: str) -> None:
    """List operations that need no lowering of their own, which has them tested and documented."""
    DECOMPOSED.extend(overloads(names))


def composite(names: str) -> Callable[[_F], _F]:
    def decorate(function: _F) -> _F:
        COMPOSITES.update(dict.fromkeys(overloads(names), function))
        return function

    return decorate
