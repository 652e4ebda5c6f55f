"""How autograd and the compiler must see what the server computes."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch._compile import _disable_dynamo

Gradients = tuple[torch.Tensor | None, ...]

# Keeps torch.compile out of a function. The public form would load the compiler at our import.
uncompiled = _disable_dynamo


def first_order(compute: Callable[[], Gradients], *sources: torch.Tensor | None) -> Gradients:
    """Compute gradients, which depend on `sources`, so that differentiating them raises.

    PyTorch's `once_differentiable` would pass them off as constants where the upstream gradient
    is one, and a penalty on them would then silently do nothing.
    """
    gradients: Gradients = _FirstOrder.apply(compute, *sources)
    return gradients


class _FirstOrder(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, compute: Callable[[], Gradients], *_: torch.Tensor | None) -> Gradients:
        return compute()

    @staticmethod
    def backward(ctx: Any, *_: torch.Tensor) -> NoReturn:
        raise NotImplementedError(
            "seqwire.torch has no double backward: its gradients cannot be differentiated again"
        )
