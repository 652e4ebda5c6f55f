"""Nonlinearities, and their backward passes. `dy` is the gradient for the forward pass's result."""

import math
from typing import Annotated, TypeAlias

import numpy as np

from seqwire._shared.operations.formulas import along_axis, elementwise
from seqwire._shared.operations.functions import erfc
from seqwire._shared.operations.parameters import Array, Floats, SameShape, choice

Approximation: TypeAlias = Annotated[str, choice("none", "tanh")]

_SLOPE, _CUBIC = math.sqrt(8 / math.pi), 0.044715  # Of GELU's approximation, as a sigmoid.


def _normal_cdf(x: Array, approximate: str) -> Array:
    if approximate == "tanh":
        return 1 / (1 + np.exp(-_SLOPE * x * (1 + _CUBIC * x * x)))
    return 0.5 * erfc(-math.sqrt(0.5) * x)


@elementwise()
def gelu(x: Floats, approximate: Approximation = "none") -> Array:
    """x * P(X <= x) for a standard normal X, or PyTorch's "tanh" approximation of that."""
    return x * _normal_cdf(x, approximate)


@elementwise()
def gelu_backward(dy: Floats, x: Floats, approximate: Approximation = "none") -> Array:
    """The gradient for gelu's x."""
    cdf = _normal_cdf(x, approximate)
    if approximate == "tanh":
        x = np.minimum(np.maximum(x, -30), 30)  # Beyond, the slope is 0, but x ** 3 may overflow.
        return dy * (cdf + cdf * (1 - cdf) * _SLOPE * x * (1 + 3 * _CUBIC * x * x))
    return dy * (cdf + x * np.exp(-0.5 * x * x) * math.sqrt(0.5 / math.pi))


@elementwise()
def sigmoid(x: Floats) -> Array:
    """1 / (1 + exp(-x))."""
    return 1 / (1 + np.exp(-x))


@elementwise()
def sigmoid_backward(dy: Floats, y: Floats) -> Array:
    """The gradient for sigmoid's x, from its result y."""
    return dy * (1 - y) * y


@elementwise()
def tanh_backward(dy: Floats, y: Floats) -> Array:
    """The gradient for tanh's x, from its result y."""
    return dy * (1 - y * y)


@elementwise()
def silu(x: Floats) -> Array:
    """x * sigmoid(x)."""
    return x / (1 + np.exp(-x))


@elementwise()
def silu_backward(dy: Floats, x: Floats) -> Array:
    """The gradient for silu's x."""
    share = sigmoid(x)
    return dy * share * (1 + x * (1 - share))


@elementwise()
def leaky_relu(x: Floats, slope: Floats) -> Array:
    """x above zero, and slope * x elsewhere."""
    return np.where(x > 0, x, slope * x)


@elementwise()
def leaky_relu_backward(dy: Floats, x: Floats, slope: Floats) -> Array:
    """The gradient for leaky_relu's x."""
    return np.where(x > 0, dy, slope * dy)


@elementwise()
def threshold_backward(dy: Floats, x: Floats, low: Floats) -> Array:
    """0 where x <= low, and dy elsewhere: with a `low` of 0, the gradient for a ReLU's x."""
    return np.where(x <= low, 0, dy)


@elementwise()
def clamp_backward(dy: Floats, x: Floats, low: Floats, high: Floats) -> Array:
    """0 where x <= low or x >= high, and dy elsewhere."""
    return np.where((x <= low) | (x >= high), 0, dy)


@along_axis
def softmax(x: SameShape) -> Array:
    """exp(x) / sum(exp(x)), along `axis`."""
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers * (1 / powers.sum(-1, keepdims=True))


@along_axis
def softmax_backward(dy: SameShape, y: SameShape) -> Array:
    """The gradient for softmax's x, from its result y."""
    return y * (dy - (y * dy).sum(-1, keepdims=True))


@along_axis
def log_softmax(x: SameShape) -> Array:
    """x - log(sum(exp(x))), along `axis`."""
    lowered = x - x.max(-1, keepdims=True)
    return lowered - np.log(np.exp(lowered).sum(-1, keepdims=True))


@along_axis
def log_softmax_backward(dy: SameShape, y: SameShape) -> Array:
    """The gradient for log_softmax's x, from its result y."""
    return dy - np.exp(y) * dy.sum(-1, keepdims=True)
