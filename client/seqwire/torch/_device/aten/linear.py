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
from seqwire.torch._device.state import THREAD

OPERATION = torch.ops.aten.linear.default
_IN_PARTS = torch._C.DispatchKey.CompositeImplicitAutograd
_PLAIN = frozenset([Tensor, torch.nn.Parameter])
_NARROWED = frozenset([torch.float16, torch.bfloat16, torch.float32])


def _product(x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Any:
    return ops.linear(x, weight, bias, dtype, precision())


def _gradients(*given: Any) -> Any:
    return ops.linear_backward(*given, precision())


_forward = cached(OPERATION, _product, precision)
_backward = cached("the backward pass of aten.linear", _gradients, precision)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Any, dtype: torch.dtype) -> Any:
        for_x, for_weight, for_bias, _ = ctx.needs_input_grad
        ctx.save_for_backward(x if for_weight else None, weight if for_x else None)
        ctx.dtypes = (
            x.dtype if for_x else None,
            weight.dtype if for_weight else None,
            bias.dtype if for_bias else None,
        )
        return _forward(x, weight, bias, dtype)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Gradients:
        (dy,), (x, weight) = upstream, ctx.saved_tensors
        if not torch.is_grad_enabled():
            return *_backward(dy, x, weight, *ctx.dtypes), None
        rows = dy.reshape(-1, dy.shape[-1])
        return (
            None if weight is None else dy @ weight.to(dy.dtype),
            None if x is None else rows.T @ x.reshape(len(rows), -1).to(dy.dtype),
            rows.sum(0) if ctx.needs_input_grad[2] else None,
            None,
        )


_tracked = super(torch.autograd.Function, _Linear).apply  # Without its checks for torch.func.


def whole(x: Tensor, weight: Tensor, bias: Tensor | None, narrow: torch.dtype | None) -> Any:
    """The result, in autocast's type if one is given. None for what PyTorch must take apart."""
    given = (x, weight) if bias is None else (x, weight, bias)
    dtypes, shape = {each.dtype for each in given}, weight.shape
    if not (
        (dtypes <= _NARROWED if narrow else len(dtypes) == 1 and x.is_floating_point())
        and _PLAIN.issuperset(map(type, given))
        and len(shape) == 2
        and x.shape[-1:] == shape[1:]
        and (bias is None or bias.shape == shape[:1])
        and x.numel()
        and shape[0]
        and THREAD.recording is None
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
    ):
        return None
    is_tracked = torch.is_grad_enabled() and torch._C._any_requires_grad(*given)
    return (_tracked if is_tracked else _forward)(x, weight, bias, narrow or x.dtype)


@composite("linear")
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    y = whole(x, weight, bias, None)
    return OPERATION._op_dk(_IN_PARTS, x, weight, bias) if y is None else y
