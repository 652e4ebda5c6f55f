"""Elementwise nonlinearities, and their backward passes."""

from typing import Any

from torch import Tensor

from seqwire.torch._device.aten.arithmetic import same_as, same_names
from seqwire.torch._device.lowerings import decomposed, lowers
from seqwire.torch._device.promotion import pointwise

_Out = Tensor | None

decomposed("""
    celu elu elu_backward glu glu_backward hardshrink hardsigmoid
    hardsigmoid_backward hardswish hardswish_backward log_sigmoid_forward log_sigmoid_backward mish
    mish_backward _prelu_kernel _prelu_kernel_backward softplus softplus_backward softshrink
    threshold
""")

same_names("sigmoid sigmoid_backward tanh_backward silu silu_backward leaky_relu")
same_names("threshold_backward")
same_as("clamp_backward", "hardtanh_backward")


@lowers("relu")
def _relu(x: Tensor, *, out: _Out = None) -> Tensor:
    return pointwise("maximum", x, 0, out=out)


@lowers("hardtanh")
def _hardtanh(x: Tensor, low: Any, high: Any, *, out: _Out = None) -> Tensor:
    return pointwise("clamp", x, low, high, dtype=x.dtype, out=out)


@lowers("leaky_relu_backward")
def _leaky_relu_backward(dy: Tensor, x: Tensor, slope: Any, x_is_result: bool) -> Tensor:
    if x_is_result and slope < 0:
        raise RuntimeError("an in-place leaky_relu with a negative slope has no backward pass")
    return pointwise("leaky_relu_backward", dy, x, slope)


@lowers("gelu")
def _gelu(x: Tensor, approximate: str, *, out: _Out = None) -> Tensor:
    return pointwise("gelu", x, approximate=approximate, out=out)


@lowers("gelu_backward")
def _gelu_backward(dy: Tensor, x: Tensor, approximate: str) -> Tensor:
    return pointwise("gelu_backward", dy, x, approximate=approximate)


@lowers("hardshrink_backward softshrink_backward")
def _shrink_backward(dy: Tensor, x: Tensor, limit: Any) -> Tensor:
    return dy.masked_fill(x.abs() <= limit, 0)
