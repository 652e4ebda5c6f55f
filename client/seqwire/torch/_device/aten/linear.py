"""`linear`, taken whole. PyTorch's own is a dozen views, casts and products, each sent alone."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from seqwire.torch._autograd import Gradients
from seqwire.torch._device.aten.products import precision
from seqwire.torch._device.caching import cached
from seqwire.torch._device.calls import ops
from seqwire.torch._device.lowerings import composite
from seqwire.torch._device.memory import PLAIN_TYPES
from seqwire.torch._device.state import THREAD

OPERATION = torch.ops.aten.linear.default
_IN_PARTS = torch._C.DispatchKey.CompositeImplicitAutograd
_NARROWED = frozenset([torch.float16, torch.bfloat16, torch.float32])


def _product(x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Any:
    return ops.linear(x, weight, bias, dtype, precision())


def _product_and_factor(x: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return _product(x := x.to(rest[-1]), *rest), x


def _gradients(*given: Any) -> Any:
    return ops.linear_backward(*given, precision())


_forward, _forward_with_factor = (cached(OPERATION, f) for f in (_product, _product_and_factor))
_backward = cached("the backward pass of aten.linear", _gradients)


class _Linear(torch.autograd.Function):
    """Under autocast it saves a narrow copy of x, as PyTorch does. That is a second output, so
    that second derivatives can flow through it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Any, dtype: torch.dtype) -> Any:
        for_x, for_weight, for_bias, _ = ctx.needs_input_grad
        ctx.dtypes = (
            x.dtype if for_x else None,
            weight.dtype if for_weight else None,
            bias.dtype if for_bias else None,
        )
        if for_weight and x.dtype != dtype:
            ctx.set_materialize_grads(False)
            _, x = outputs = _forward_with_factor(x, weight, bias, dtype)
        else:
            outputs = (_forward(x, weight, bias, dtype),)
        ctx.save_for_backward(x if for_weight else None, weight if for_x else None)
        return outputs

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Gradients:
        dy, dcopy = (*upstream, None)[:2]
        if dy is None:
            return dcopy, None, None, None
        x, weight = ctx.saved_tensors
        if dcopy is None and not torch.is_grad_enabled() and _is_unobserved(dy):
            return *_backward(dy, x, weight, *ctx.dtypes), None
        rows = dy.reshape(-1, dy.shape[-1])
        dx = None if weight is None else dy @ weight.to(dy.dtype)
        return (
            dx if dx is None or dcopy is None else dx + dcopy,
            None if x is None else rows.T @ x.reshape(len(rows), -1),
            rows.sum(0) if ctx.needs_input_grad[2] else None,
            None,
        )


_tracked = super(torch.autograd.Function, _Linear).apply  # Without its checks for torch.func.


def _is_unobserved(*given: Tensor) -> bool:
    """Whether no subclass, mode or transform needs to see PyTorch's own operations on them."""
    return (
        PLAIN_TYPES.issuperset(map(type, given))
        and torch._C._has_storage(given[0])  # A batched gradient has none.
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
    )


def whole(x: Tensor, weight: Tensor, bias: Tensor | None, narrow: torch.dtype | None) -> Any:
    """The result, in autocast's type if one is given. None for what PyTorch must take apart."""
    given = (x, weight) if bias is None else (x, weight, bias)
    dtypes, shape = {each.dtype for each in given}, weight.shape
    if not (
        (dtypes <= _NARROWED if narrow else len(dtypes) == 1 and x.is_floating_point())
        and len(shape) == 2
        and x.shape[-1:] == shape[1:]
        and (bias is None or bias.shape == shape[:1])
        and x.numel()
        and shape[0]
        and THREAD.recording is None
        and _is_unobserved(*given)
    ):
        return None
    if torch.is_grad_enabled() and torch._C._any_requires_grad(*given):
        return _tracked(x, weight, bias, narrow or x.dtype)[0]
    return _forward(x, weight, bias, narrow or x.dtype)


@composite("linear")
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    y = whole(x, weight, bias, None)
    return OPERATION._op_dk(_IN_PARTS, x, weight, bias) if y is None else y
