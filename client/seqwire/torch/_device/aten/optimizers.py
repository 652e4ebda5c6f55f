"""The fused optimisers and GradScaler's operations. None reads from the server."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from seqwire._shared.checks import MAX_PARTS
from seqwire.torch._device import lists, memory
from seqwire.torch._device.calls import ops
from seqwire.torch._device.lowerings import lowers

_Kernel = Callable[..., Any]
_Tensors = list[Tensor]


def _kernel(operation: OpOverload, step: _Kernel) -> _Kernel:
    """`step` gets a tensor for each number, since schedulers change them, or None for a weight
    decay of zero."""
    names = [each.name for each in operation._schema.arguments]

    def prepared(name: str, value: Any) -> Any:
        if name == "lr" and isinstance(value, Tensor):
            value = value.double().reshape(()) if memory.is_here(value) else float(value)
        if type(value) is not float:
            return value
        return (
            None if name == "weight_decay" and not value else lists.uploaded(value, torch.float64)
        )

    def kernel(*given: Any) -> None:
        arguments = [*map(prepared, names, given)]
        for start in range(0, len(given[0]), MAX_PARTS):
            step(*(x[start : start + MAX_PARTS] if type(x) is list else x for x in arguments))

    return kernel


def _begin(grads: _Tensors, scale: Tensor | None, found_inf: Tensor | None) -> _Kernel:
    """Unscale the gradients, and return a `for_each` that changes nothing after an overflow."""
    unless = None if found_inf is None else found_inf.reshape(()) == 1
    update = functools.partial(lists.for_each, unless=unless)
    if scale is not None:
        update("divide", grads, grads, scale.reshape(()))
    return update


def _downhill(params: _Tensors, grads: _Tensors, decay: Tensor | None, maximize: bool) -> _Tensors:
    """The gradients of what is minimised, with the weight decay."""
    shapes = [x.shape for x in grads]
    if maximize:
        grads = lists.cut(lists.for_each("negative", None, grads), shapes)
    if decay is not None:
        grads = lists.cut(lists.for_each("add_scaled", None, grads, params, decay), shapes)
    return grads


def _counts(steps: _Tensors) -> Tensor:
    return torch.stack([each.reshape(()) for each in steps]).to(memory.DEVICE, torch.float64)


def _adam(
    is_decoupled: bool,
    params: _Tensors,
    grads: _Tensors,
    means: _Tensors,
    squares: _Tensors,
    largest: _Tensors,
    steps: _Tensors,
    lr: Tensor,
    beta1: Tensor,
    beta2: Tensor,
    decay: Tensor | None,
    eps: Tensor,
    amsgrad: bool,
    maximize: bool,
    scale: Tensor | None,
    found_inf: Tensor | None,
) -> None:
    update = _begin(grads, scale, found_inf)
    grads = _downhill(params, grads, None if is_decoupled else decay, maximize)
    if is_decoupled and decay is not None:
        update("multiply", params, params, 1 - lr * decay)
    update("lerp", means, means, grads, 1 - beta1)
    update("lerp_square", squares, squares, grads, 1 - beta2)
    if amsgrad:
        update("maximum", largest, largest, squares)
    counts = _counts(steps)
    root = (1 - beta2**counts).sqrt()
    rates = lr * root / (beta1**counts - 1)
    update(
        "add_over_root", params, params, means, largest if amsgrad else squares, rates, eps * root
    )


lowers("_fused_adam_ _fused_adam_.tensor_lr", outer=_kernel)(functools.partial(_adam, False))
lowers("_fused_adamw_ _fused_adamw_.tensor_lr", outer=_kernel)(functools.partial(_adam, True))


@lowers("_fused_sgd_ _fused_sgd_.tensor_lr", outer=_kernel)
def _sgd(
    params: _Tensors,
    grads: _Tensors,
    buffers: _Tensors,
    decay: Tensor | None,
    momentum: Tensor,
    lr: Tensor,
    dampening: Tensor,
    nesterov: bool,
    maximize: bool,
    is_first_step: bool,
    scale: Tensor | None,
    found_inf: Tensor | None,
) -> None:
    update = _begin(grads, scale, found_inf)
    steps = grads = _downhill(params, grads, decay, maximize)
    if buffers and is_first_step:
        update("copy", buffers, grads)
    elif buffers:
        update("multiply", buffers, buffers, momentum)
        update("add_scaled", buffers, buffers, grads, 1 - dampening)
    if buffers and nesterov:
        update("add_scaled", params, params, buffers, -lr * momentum)
    elif buffers:
        steps = buffers
    update("add_scaled", params, params, steps, -lr)


@lowers("_fused_adagrad_ _fused_adagrad_.tensor_lr", outer=_kernel)
def _adagrad(
    params: _Tensors,
    grads: _Tensors,
    sums: _Tensors,
    steps: _Tensors,
    lr: Tensor,
    lr_decay: Tensor,
    decay: Tensor | None,
    eps: Tensor,
    maximize: bool,
    scale: Tensor | None,
    found_inf: Tensor | None,
) -> None:
    update = _begin(grads, scale, found_inf)
    grads = _downhill(params, grads, decay, maximize)
    update("add_product", sums, sums, grads, grads, torch.ones_like(lr))
    rates = -lr / (1 + (_counts(steps) - 1) * lr_decay)
    update("add_over_root", params, params, grads, sums, rates, eps)


def _uniform_groups(tensors: _Tensors) -> Iterator[_Tensors]:
    for dtype in dict.fromkeys(x.dtype for x in tensors):
        group = [x for x in tensors if x.dtype == dtype]
        yield from (group[start : start + MAX_PARTS] for start in range(0, len(group), MAX_PARTS))


@lowers("_amp_foreach_non_finite_check_and_unscale_")
def _check_and_unscale(grads: _Tensors, found_inf: Tensor, inverse_scale: Tensor) -> None:
    for group in _uniform_groups(grads):
        largest = ops.norms([ops.norms(group, math.inf)], math.inf)
        found_inf.masked_fill_(~ops.is_finite(largest).reshape(()), 1)
        lists.for_each("multiply", group, group, inverse_scale.reshape(()))


@lowers("_amp_update_scale_")
def _update_scale(
    scale: Tensor,
    successes: Tensor,
    found_inf: Tensor,
    growth: float,
    backoff: float,
    interval: int,
) -> Tensor:
    failed = found_inf.reshape(()) != 0
    is_due = successes.reshape(()) + 1 == interval
    grown = scale * growth
    kept = torch.where(is_due & ops.is_finite(grown), grown, scale)
    scale.copy_(torch.where(failed, scale * backoff, kept))
    successes.add_(1).masked_fill_(failed | is_due, 0)
    return scale
