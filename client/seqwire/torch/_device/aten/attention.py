"""Softmax, attention, and the fast paths that PyTorch's Transformer layers take in evaluation."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from seqwire.torch._device.aten.random import new_key
from seqwire.torch._device.calls import ops
from seqwire.torch._device.dimensions import axis_of, with_axis
from seqwire.torch._device.lowerings import composite, decomposed, lowers
from seqwire.torch._device.state import DEVICE_TYPE

_Maybe = Tensor | None
_FUSED = "_scaled_dot_product_fused_attention_overrideable"  # Autograd knows its derivative.
_BY_KEY = 1  # The `mask_type` of a mask [batch, keys].

decomposed("_safe_softmax")


def _lower_softmax(name: str) -> None:
    @lowers(f"_{name}")
    def forward(x: Tensor, dim: int, to_float: bool) -> Tensor:
        y: Tensor = getattr(ops, name)(with_axis(x.float() if to_float else x), axis_of(x, dim))
        return y.view(x.shape)

    @lowers(f"_{name}_backward_data")
    def backward(dy: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
        dx: Tensor = getattr(ops, f"{name}_backward")(with_axis(dy), with_axis(y), axis_of(y, dim))
        return dx.view(y.shape).to(dtype)


_lower_softmax("softmax")
_lower_softmax("log_softmax")


@composite("scaled_dot_product_attention")
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: _Maybe,
    dropout: float,
    causal: bool,
    scale: float | None,
    shares_heads: bool,
) -> Any:
    if min(q.dim(), k.dim(), v.dim()) < 2 + shares_heads:
        raise RuntimeError(
            f"Expected query, key and value to have at least {2 + shares_heads} axes"
        )
    fused = getattr(torch.ops.aten, _FUSED).default
    same = q.shape[: 2 - shares_heads] == k.shape[: 2 - shares_heads] and k.shape[:2] == v.shape[:2]
    if same and q.dim() == k.dim() == v.dim() == 4:
        return fused(q, k, v, mask, dropout, causal, scale=scale)[0]

    if shares_heads:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    lead = np.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    outer = (1, *lead[:-1])

    def batched(x: Tensor, *rest: int) -> Tensor:
        return x.expand(*outer, *rest).reshape(math.prod(outer), *rest)

    q, k, v = (batched(x, *lead[-1:] or [1], *x.shape[-2:]) for x in (q, k, v))
    if mask is not None and mask.dim() > 3:
        mask = batched(mask, *mask.shape[-3:])
    y = fused(q, k, v, mask, dropout, causal, scale=scale)[0]
    return y.view(*lead, *y.shape[-2:])


def _is_swapped(q: Tensor) -> bool:
    """Results are laid out as the queries are, so that joining their heads needs no copy."""
    return q.stride(1) < q.stride(2)


def _with_key(_: Any, attention: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *given: attention(*given, new_key() if given[4] else None)


@lowers(_FUSED, outer=_with_key)
def _fused(q: Tensor, k: Tensor, v: Tensor, mask: _Maybe, *options: Any) -> tuple[Any, ...]:
    dropout, causal, _, scale, key = options
    y, log_sum_exp = ops.attention(q, k, v, mask, causal, scale, dropout, key, _is_swapped(q))
    y = y.transpose(1, 2) if _is_swapped(q) else y
    return y, log_sum_exp, None, None, q.shape[2], k.shape[2], key, None, None


@lowers(f"{_FUSED}_backward")
def _fused_backward(
    dy: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: _Maybe, wanted: list[bool], *rest: Any
) -> Any:
    _, log_sum_exp, *_, dropout, causal, key, _, scale = rest
    options = mask, causal, scale, dropout, key if dropout else None, wanted[3], _is_swapped(q)
    *found, dmask = ops.attention_backward(dy, q, k, v, log_sum_exp, *options)
    return *(each.transpose(1, 2) if _is_swapped(q) else each for each in found), dmask


@lowers("_native_multi_head_attention")
def _multi_head(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    features: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: _Maybe,
    gives_weights: bool,
    averages: bool,
    mask_type: int | None,
) -> tuple[Tensor, _Maybe]:
    q, k, v = (
        functional.linear(*given).unflatten(2, (heads, features // heads)).transpose(1, 2)
        for given in zip((q, k, v), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    )
    if mask is not None:
        mask = mask[:, None, None] if mask_type == _BY_KEY else mask
        mask = torch.where(mask, -math.inf, 0.0) if mask.dtype == torch.bool else mask
    weights = None
    if gives_weights:
        scores = q @ k.mT / math.sqrt(q.shape[3])
        weights = (scores if mask is None else scores + mask).softmax(3).to(v.dtype)
        y, weights = weights @ v, weights.mean(1) if averages else weights
    else:
        y = ops.attention(q, k, v, mask)[0]
    return functional.linear(y.transpose(1, 2).flatten(2), out_weight, out_bias), weights


@lowers("_transformer_encoder_layer_fwd")
def _encoder_layer(x: Tensor, features: int, heads: int, *rest: Any) -> Tensor:
    uses_gelu, normalises_first, eps = rest[4:7]
    norms, linears, (mask, mask_type) = (
        (rest[7:9], rest[9:11]),
        (rest[11:13], rest[13:15]),
        rest[15:],
    )

    def attend(x: Tensor) -> Tensor:
        given: Any = (x, x, x, features, heads, *rest[:4], mask, False, False, mask_type)
        return _multi_head(*given)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = functional.linear(x, *linears[0])
        return functional.linear(
            functional.gelu(hidden) if uses_gelu else hidden.relu(), *linears[1]
        )

    for block, (weight, bias) in zip((attend, feed_forward), norms, strict=True):
        if normalises_first:
            x = x + block(functional.layer_norm(x, [features], weight, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), [features], weight, bias, eps)
    return x


@lowers("_nested_tensor_from_mask_left_aligned")
def _can_be_nested(x: Tensor, mask: Tensor) -> bool:
    """`TransformerEncoder` then keeps its padded tensor and the mask."""
    return False


@lowers("_nested_tensor_from_mask")
def _nested(*_: Any) -> None:
    raise NotImplementedError(
        f"the {DEVICE_TYPE} device has no nested tensors: give a TransformerEncoder either "
        "mask_check=True or enable_nested_tensor=False"
    )
