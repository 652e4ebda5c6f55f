"""Functions for formulas that NumPy lacks, or has only for some values."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from seqwire._shared.operations.parameters import Array

_ERFC_END = 26.0  # Beyond this, erfc is under 1e-295.
_ERF_SERIES = [2 / math.sqrt(math.pi) / math.factorial(n) / (2 * n + 1) for n in range(12)]


def _in_cuda(function: Callable[..., Array]) -> Callable[..., Array]:
    """A GPU takes the function of that name from CUDA, or from `kernels/arithmetic.cuh`."""

    @functools.wraps(function)
    def either(*inputs: Array) -> Array:
        for each in inputs:
            if hasattr(each, "apply"):  # It is being compiled.
                return each.apply(function.__name__, *inputs)
        return function(*inputs)

    return either


@_in_cuda
def erfc(x: Array) -> Array:
    """1 - erf(x), to a relative error of about 1e-13."""
    size = np.minimum(np.abs(x), _ERFC_END)
    tail = np.where(size == _ERFC_END, 0, np.exp(-size * size) * _scaled_erfc()(2 / (2 + size)))
    return np.where(x < 0, 2 - tail, tail)


@functools.cache
def _scaled_erfc() -> Any:
    """exp(z * z) * erfc(z), which is smooth in t = 2 / (2 + z)."""
    exact = np.vectorize(lambda t: math.exp((z := 2 / t - 2) ** 2) * math.erfc(z))
    return np.polynomial.Chebyshev.interpolate(exact, 24, [2 / (2 + _ERFC_END), 1])


@_in_cuda
def erf(x: Array) -> Array:
    near_zero = x * np.polynomial.polynomial.polyval(-x * x, _ERF_SERIES)
    return np.where(np.abs(x) < 0.5, near_zero, 1 - erfc(x))


@_in_cuda
def log2(x: Array) -> Array:
    """Correctly rounded at powers of two, which a GPU's `np.log2` is not."""
    return np.log2(x)


@_in_cuda
def power(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.float_power(a, b)
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.where(b < 0, b & 1, b)))


@_in_cuda
def trunc_quotient(a: Array, b: Array) -> Array:
    return np.trunc(a / b) if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


@_in_cuda
def Real(x: Array) -> Array:  # noqa: N802
    """As a floating number, which a formula's choice between integers is not."""
    return x if x.dtype.kind == "f" else x.astype(np.float32)
