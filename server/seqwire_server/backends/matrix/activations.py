"""A network's nonlinearities, and their derivatives."""

import numpy as np

from seqwire_server.backends.matrix.engine import Array
from seqwire_server.backends.matrix.members import (
    also_in_place,
    elementwise,
    rowwise,
)


@elementwise
def sigmoid(src: Array) -> Array:
    return 1 / (1 + np.exp(-src))


@elementwise
def diff_sigmoid(value: Array, diff: Array) -> Array:
    return diff * value * (1 - value)


@elementwise
def tanh(src: Array) -> Array:
    return np.tanh(src)


@elementwise
def diff_tanh(value: Array, diff: Array) -> Array:
    return diff * (1 - value * value)


@elementwise
def soft_hinge(src: Array) -> Array:
    return np.where(src > 10, src, np.log1p(np.exp(src)))


@elementwise
def parametric_relu(src: Array, alpha: Array, beta: Array) -> Array:
    return src * np.where(src > 0, alpha, beta)


@elementwise
def diff_parametric_relu(value: Array, diff: Array, alpha: Array, beta: Array) -> Array:
    return diff * np.where(value > 0, alpha, beta)


@also_in_place
@elementwise
def heaviside(src: Array) -> Array:
    return np.where(src > 0, 1, 0)


@also_in_place
@elementwise
def exp(src: Array) -> Array:
    return np.exp(src)


@also_in_place
@elementwise
def exp_special(src: Array) -> Array:
    return np.where(src < 0, np.exp(src), src + 1)


@also_in_place
@elementwise
def exp_limited(src: Array, lower_limit: Array, upper_limit: Array) -> Array:
    return np.exp(np.where(src > lower_limit, np.minimum(src, upper_limit), lower_limit))


@also_in_place
@elementwise
def log(src: Array) -> Array:
    return np.log(src)


@also_in_place
@elementwise
def pow(src: Array, power: Array) -> Array:
    return src**power


@also_in_place
@elementwise
def pow_abs(src: Array, power: Array, include_sign: Array) -> Array:
    size = np.abs(src) ** power
    return np.where((include_sign != 0) & (src < 0), -size, size)


@also_in_place
@elementwise
def floor(src: Array, floor_val: Array) -> Array:
    return np.maximum(src, floor_val)


@also_in_place
@elementwise
def ceiling(src: Array, ceiling_val: Array) -> Array:
    return np.minimum(src, ceiling_val)


@also_in_place
@rowwise
def softmax_per_row(src: Array) -> Array:
    powers = np.exp(src - src.max(-1, keepdims=True))
    return powers * (1 / powers.sum(-1, keepdims=True))


@rowwise
def diff_softmax_per_row(value: Array, diff: Array) -> Array:
    return value * (diff - (value * diff).sum(-1, keepdims=True))


@also_in_place
@rowwise
def log_softmax_per_row(src: Array) -> Array:
    shifted = src - src.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


@rowwise
def diff_log_softmax_per_row(out_value: Array, out_deriv: Array) -> Array:
    return out_deriv - np.exp(out_value) * out_deriv.sum(-1, keepdims=True)
