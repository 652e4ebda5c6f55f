"""Functions for formulas that NumPy lacks, or has only for some values."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from seqwire._shared.operations.parameters import Array

_ERFC_END = 26.0  # Beyond this, erfc is under 1e-295.
_SINGLE_ERFC_END = 10.5  # And beyond this, it is 0 in float32.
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
    """1 - erf(x), to a relative error of about 1e-13, or to what rounding x to float32 causes."""
    if x.dtype == np.float32 and x.ndim:
        return _single_erfc(x)
    size = np.minimum(np.abs(x), _ERFC_END)
    tail = np.where(size == _ERFC_END, 0, np.exp(-size * size) * _scaled_erfc()(2 / (2 + size)))
    return np.where(x < 0, 2 - tail, tail)


def _single_erfc(x: Array) -> Array:
    """In place and without `np.where`, since a network on the CPU spends much of its time here."""
    size = np.minimum(np.abs(x), np.float32(_SINGLE_ERFC_END))
    t, (highest, *others) = 2 / (2 + size), _single_series()
    t -= 0.5
    tail = t * highest
    for coefficient in others[:-1]:
        tail += coefficient
        tail *= t
    tail += others[-1]
    size *= size
    tail *= np.exp(np.negative(size, out=size), out=size)
    sign = np.copysign(np.float32(1), x)
    tail *= sign
    tail += np.subtract(1, sign, out=sign)
    return tail


@functools.cache
def _single_series() -> list[float]:
    """In powers of t - 0.5, from the highest."""
    fitted = _scaled_erfc(9, _SINGLE_ERFC_END).convert(
        [0, 1], np.polynomial.Polynomial, [-0.5, 0.5]
    )
    return [*map(float, fitted.coef[::-1])]


@functools.cache
def _scaled_erfc(degree: int = 24, end: float = _ERFC_END) -> Any:
    """exp(z * z) * erfc(z), which is smooth in t = 2 / (2 + z)."""
    exact = np.vectorize(lambda t: math.exp((z := 2 / t - 2) ** 2) * math.erfc(z))
    return np.polynomial.Chebyshev.interpolate(exact, degree, [2 / (2 + end), 1])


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
