"""A network's nonlinearities, and their derivatives."""

import numpy as np

from seqwire._shared.checks import invalid
from seqwire._shared.operations.activations import softmax, softmax_backward
from seqwire._shared.operations.matrix.members import RC, C, formula
from seqwire._shared.operations.parameters import Array, Flag, Real


def _check_limits(lower_limit: float, upper_limit: float) -> None:
    if not lower_limit < upper_limit:
        raise invalid("upper_limit", upper_limit, f"more than lower_limit, {lower_limit}")


@formula()
def sigmoid(src: RC) -> Array:
    return 1 / (1 + np.exp(-src))


@formula()
def diff_sigmoid(value: RC, diff: RC) -> Array:
    return diff * value * (1 - value)


@formula()
def tanh(src: RC) -> Array:
    return np.tanh(src)


@formula()
def diff_tanh(value: RC, diff: RC) -> Array:
    return diff * (1 - value * value)


@formula()
def soft_hinge(src: RC) -> Array:
    return np.where(src > 10, src, np.log1p(np.exp(src)))


@formula()
def parametric_relu(src: RC, alpha: C, beta: C) -> Array:
    return src * np.where(src > 0, alpha, beta)


@formula()
def diff_parametric_relu(value: RC, diff: RC, alpha: C, beta: C) -> Array:
    return diff * np.where(value > 0, alpha, beta)


@formula(in_place=True)
def heaviside(src: RC) -> Array:
    return np.where(src > 0, 1, 0)


@formula(in_place=True)
def exp(src: RC) -> Array:
    return np.exp(src)


@formula(in_place=True)
def exp_special(src: RC) -> Array:
    return np.where(src < 0, np.exp(src), src + 1)


@formula(in_place=True, rule=_check_limits)
def exp_limited(src: RC, lower_limit: Real, upper_limit: Real) -> Array:
    return np.exp(np.where(src > lower_limit, np.minimum(src, upper_limit), lower_limit))


@formula(in_place=True)
def log(src: RC) -> Array:
    return np.log(src)


@formula(in_place=True)
def pow(src: RC, power: Real) -> Array:
    return src**power


@formula(in_place=True)
def pow_abs(src: RC, power: Real, include_sign: Flag) -> Array:
    return np.abs(src) ** power * np.where(src < 0, 1 - 2 * include_sign, 1)


@formula(in_place=True)
def floor(src: RC, floor_val: Real) -> Array:
    return np.maximum(src, floor_val)


@formula(in_place=True)
def ceiling(src: RC, ceiling_val: Real) -> Array:
    return np.minimum(src, ceiling_val)


@formula(lines=True, in_place=True)
def softmax_per_row(src: RC) -> Array:
    return softmax(src)


@formula(lines=True)
def diff_softmax_per_row(value: RC, diff: RC) -> Array:
    return softmax_backward(diff, value)


@formula(lines=True, in_place=True)
def log_softmax_per_row(src: RC) -> Array:
    shifted = src - src.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


@formula(lines=True)
def diff_log_softmax_per_row(out_value: RC, out_deriv: RC) -> Array:
    return out_deriv - np.exp(out_value) * out_deriv.sum(-1, keepdims=True)
