"""Autocast, with the types that it chooses on CUDA."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from seqwire.torch._device import memory
from seqwire.torch._device.aten import linear
from seqwire.torch._device.lowerings import overloads
from seqwire.torch._device.state import DEVICE_TYPE

_KEY = "AutocastPrivateUse1"
_OWN_KEY = torch._C.DispatchKeySet(torch._C._dispatch_key_parse(_KEY))
_Arguments = tuple[list[Any], dict[str, Any]]
_Policy = Callable[[OpOverload, list[Any], dict[str, Any]], _Arguments]

_NARROW = """
    _convolution _convolution.deprecated _scaled_dot_product_flash_attention _thnn_fused_gru_cell
    _thnn_fused_lstm_cell addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d
    conv_tbc conv_transpose1d conv_transpose2d.input conv_transpose3d.input convolution einsum
    gru_cell linalg_multi_dot linalg_vecdot lstm_cell matmul mm mv prelu rnn_relu_cell
    rnn_tanh_cell scaled_dot_product_attention
"""
_FLOAT32 = """
    _upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d acos asin binary_cross_entropy_with_logits
    cdist cosh cosine_embedding_loss cosine_similarity dist erfinv exp expm1 frobenius_norm.dim
    group_norm hinge_embedding_loss huber_loss kl_div l1_loss layer_norm log log10 log1p log2
    logsumexp margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss
    native_layer_norm nll_loss nll_loss2d norm.Scalar norm.ScalarOpt_dim nuclear_norm
    nuclear_norm.dim pdist poisson_nll_loss pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor
    reciprocal renorm rms_norm rsqrt sinh smooth_l1_loss soft_margin_loss softplus tan
    triplet_margin_loss upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d
    upsample_nearest2d upsample_nearest3d upsample_trilinear3d
"""
_FLOAT32_RESULT = """
    cumprod cumsum linalg_matrix_norm linalg_matrix_norm.str_ord linalg_vector_norm log_softmax.int
    prod prod.dim_int softmax.int sum sum.dim_IntList
"""
_WIDEST = """
    addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot
"""
_RECURRENT = """
    gru.data gru.input lstm.data lstm.input rnn_relu.data rnn_relu.input rnn_tanh.data
    rnn_tanh.input
"""

# Narrow copies of parameters, until the outermost autocast ends. An entry keeps its parameter.
_copies: dict[tuple[Any, ...], tuple[Tensor, Tensor]] = {}


def register(library: torch.library.Library, any_library: torch.library.Library) -> None:
    any_library.fallback(torch.library.fallthrough_kernel, _KEY)
    policies: dict[str, _Policy] = {
        _NARROW: _narrow,
        _FLOAT32: _float32,
        _FLOAT32_RESULT: _float32_result,
        _WIDEST: _widest,
        "binary_cross_entropy": _refuse,
    }
    for names, policy in policies.items():
        for operation in overloads(names):
            # The lists differ a little between versions.
            if torch._C._dispatch_has_kernel_for_dispatch_key(operation.name(), "AutocastCUDA"):
                library.impl(operation, functools.partial(_kernel, operation, policy), _KEY)
    for operation in overloads(_RECURRENT):
        library.impl(operation, functools.partial(_kernel, operation, _narrow_but_weights), _KEY)
    library.impl(linear.OPERATION, _linear, _KEY)

    clear = torch.clear_autocast_cache  # Python cannot put anything in PyTorch's own cache.

    @functools.wraps(clear)
    def clear_both() -> None:
        _copies.clear()
        clear()

    torch.clear_autocast_cache = clear_both


def _kernel(operation: OpOverload, policy: _Policy, /, *given: Any, **options: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(_OWN_KEY):
        arguments, options = policy(operation, list(given), options)
        return operation(*arguments, **options)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    """The server rounds the operands within the call."""
    y = linear.whole(x, weight, bias, torch.get_autocast_dtype(DEVICE_TYPE))
    return _kernel(linear.OPERATION, _narrow, x, weight, bias) if y is None else y


def _is_eligible(value: Any) -> bool:
    return memory.is_here(value) and value.is_floating_point() and value.dtype != torch.float64


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if type(value) is list:
        return [_cast(each, dtype) for each in value]
    if not _is_eligible(value) or value.dtype == dtype:
        return value
    is_parameter = value.dtype == torch.float32 and value.requires_grad and value.is_leaf
    if not (is_parameter and torch.is_autocast_cache_enabled()) or value.is_inference():
        return value.to(dtype)
    key = (
        id(value),
        value._version,
        dtype,
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
    )
    if (found := _copies.get(key)) is None:
        found = _copies[key] = value, value.to(dtype)
    return found[1]


def _all_as(dtype: torch.dtype, given: list[Any], options: dict[str, Any]) -> _Arguments:
    return _cast(given, dtype), {name: _cast(value, dtype) for name, value in options.items()}


def _narrow(_: OpOverload, given: list[Any], options: dict[str, Any]) -> _Arguments:
    return _all_as(torch.get_autocast_dtype(DEVICE_TYPE), given, options)


def _narrow_but_weights(op: OpOverload, given: list[Any], options: dict[str, Any]) -> _Arguments:
    """The server holds a recurrent layer's weights in float32, and rounds them itself."""
    place, dtype = _place(op, "params"), torch.get_autocast_dtype(DEVICE_TYPE)
    weights = [x if x.dtype == dtype else _cast(x, torch.float32) for x in given[place]]
    return [*_cast(given[:place], dtype), weights, *given[place + 1 :]], options


def _float32(_: OpOverload, given: list[Any], options: dict[str, Any]) -> _Arguments:
    return _all_as(torch.float32, given, options)


def _float32_result(op: OpOverload, given: list[Any], options: dict[str, Any]) -> _Arguments:
    if _is_eligible(given[0]) and _place(op, "dtype") >= len(given):  # A default is left out.
        options = {"dtype": torch.float32} | options
    return given, options


def _widest(op: OpOverload, given: list[Any], options: dict[str, Any]) -> _Arguments:
    is_wide = any(_is_eligible(x) and x.dtype == torch.float32 for x in given)
    return (_float32 if is_wide else _narrow)(op, given, options)


def _refuse(*_: Any) -> _Arguments:
    raise RuntimeError(
        "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast. "
        "Use binary_cross_entropy_with_logits or BCEWithLogitsLoss, in the place of the sigmoid too"
    )


@functools.cache
def _place(operation: OpOverload, name: str) -> int:
    return [each.name for each in operation._schema.arguments].index(name)
