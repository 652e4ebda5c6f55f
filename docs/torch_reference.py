"""The page of what PyTorch's device has, for reference.py to write."""

import textwrap
from collections.abc import Iterable

import torch
from torch._ops import OpOverload

from seqwire.torch._device.listing import core, has
from seqwire.torch._device.lowerings import COMPOSITES, DECOMPOSED, LOWERINGS

PAGE = """\
# What PyTorch's device supports

Generated from the code by `make stubs`, with PyTorch {version}. [The device](pytorch-device.md) has
the versions tested, and its limits.

These are ATen's operations, which PyTorch's functions and modules are made of. Each comes with its
in-place and `out=` forms. A function that PyTorch composes of them, such as `linear`, `einsum` or
`cross_entropy`, is supported too. Any other operation works if PyTorch can decompose it into these,
and otherwise raises `NotImplementedError`.

## Core operations

The device has {found} of PyTorch's {total} core ATen operations, {share:.0%}. It lacks these:

{lacking}

## Taken whole

PyTorch would split these into many small operations.

{whole}

## With a lowering of their own

Each becomes a few calls of [the server's operations](operations.md), and a view none.

{lowered}

## Through PyTorch's decompositions

{decomposed}
"""


def names(operations: Iterable[OpOverload]) -> str:
    found = sorted(
        {each.overloadpacket.__name__ for each in operations}, key=lambda n: (n.strip("_"), n)
    )
    return textwrap.fill(", ".join(f"`{name}`" for name in found), 100)


def page() -> str:
    lacking = [each for each in core() if not has(each)]
    return PAGE.format(
        version=".".join(torch.__version__.split(".")[:2]),
        found=(found := len(core()) - len(lacking)),
        total=len(core()),
        share=found / len(core()),
        lacking=names(lacking),
        whole=names(COMPOSITES),
        lowered=names(LOWERINGS),
        decomposed=names(DECOMPOSED),
    )
