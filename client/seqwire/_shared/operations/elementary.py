"""Roots, exponentials, logarithms and trigonometry."""

import numpy as np

from seqwire._shared.operations import functions
from seqwire._shared.operations.formulas import elementwise
from seqwire._shared.operations.parameters import Array, Floats


@elementwise()
def sqrt(x: Floats) -> Array:
    """The square root."""
    return np.sqrt(x)


@elementwise()
def rsqrt(x: Floats) -> Array:
    """1 / sqrt(x)."""
    return 1 / np.sqrt(x)


@elementwise()
def hypot(a: Floats, b: Floats) -> Array:
    """sqrt(a * a + b * b), without overflow on the way."""
    return np.hypot(a, b)


@elementwise()
def exp(x: Floats) -> Array:
    """e to the power x."""
    return np.exp(x)


@elementwise()
def expm1(x: Floats) -> Array:
    """exp(x) - 1, accurate near zero."""
    return np.expm1(x)


@elementwise()
def log(x: Floats) -> Array:
    """The natural logarithm."""
    return np.log(x)


@elementwise()
def log1p(x: Floats) -> Array:
    """log(1 + x), accurate near zero."""
    return np.log1p(x)


@elementwise()
def log2(x: Floats) -> Array:
    """The logarithm to base 2."""
    return functions.log2(x)


@elementwise()
def log10(x: Floats) -> Array:
    """The logarithm to base 10."""
    return np.log10(x)


@elementwise()
def sin(x: Floats) -> Array:
    """The sine, of radians."""
    return np.sin(x)


@elementwise()
def cos(x: Floats) -> Array:
    """The cosine, of radians."""
    return np.cos(x)


@elementwise()
def tan(x: Floats) -> Array:
    """The tangent, of radians."""
    return np.tan(x)


@elementwise()
def asin(x: Floats) -> Array:
    """The inverse sine."""
    return np.arcsin(x)


@elementwise()
def acos(x: Floats) -> Array:
    """The inverse cosine."""
    return np.arccos(x)


@elementwise()
def atan(x: Floats) -> Array:
    """The inverse tangent."""
    return np.arctan(x)


@elementwise()
def atan2(a: Floats, b: Floats) -> Array:
    """The angle of the point (b, a)."""
    return np.arctan2(a, b)


@elementwise()
def sinh(x: Floats) -> Array:
    """The hyperbolic sine."""
    return np.sinh(x)


@elementwise()
def cosh(x: Floats) -> Array:
    """The hyperbolic cosine."""
    return np.cosh(x)


@elementwise()
def tanh(x: Floats) -> Array:
    """The hyperbolic tangent."""
    return np.tanh(x)


@elementwise()
def asinh(x: Floats) -> Array:
    """The inverse hyperbolic sine."""
    return np.arcsinh(x)


@elementwise()
def acosh(x: Floats) -> Array:
    """The inverse hyperbolic cosine."""
    return np.arccosh(x)


@elementwise()
def atanh(x: Floats) -> Array:
    """The inverse hyperbolic tangent."""
    return np.arctanh(x)


@elementwise()
def erf(x: Floats) -> Array:
    """The error function."""
    return functions.erf(x)


@elementwise()
def erfc(x: Floats) -> Array:
    """1 - erf(x), accurate in the tail."""
    return functions.erfc(x)
