"""Arithmetic. Operands have one type, and their shapes broadcast."""

import numpy as np

from seqwire._shared.operations import functions
from seqwire._shared.operations.formulas import elementwise
from seqwire._shared.operations.parameters import Array, Floats, Numbers


@elementwise(label="arithmetic")
def add(a: Numbers, b: Numbers) -> Array:
    """a + b."""
    return a + b


@elementwise(label="arithmetic")
def subtract(a: Numbers, b: Numbers) -> Array:
    """a - b."""
    return a - b


@elementwise(label="arithmetic")
def multiply(a: Numbers, b: Numbers) -> Array:
    """a * b."""
    return a * b


@elementwise(label="arithmetic")
def divide(a: Floats, b: Floats) -> Array:
    """a / b."""
    return a / b


@elementwise()
def add_scaled(a: Numbers, b: Numbers, scale: Numbers) -> Array:
    """a + scale * b."""
    return a + scale * b


@elementwise()
def add_product(a: Numbers, b: Numbers, c: Numbers, scale: Numbers) -> Array:
    """a + scale * b * c."""
    return a + scale * b * c


@elementwise()
def add_quotient(a: Floats, b: Floats, c: Floats, scale: Floats) -> Array:
    """a + scale * b / c."""
    return a + scale * (b / c)


@elementwise()
def lerp(a: Floats, b: Floats, weight: Floats) -> Array:
    """a + weight * (b - a), which is exactly b at a weight of 1."""
    return np.where(np.abs(weight) < 0.5, a + weight * (b - a), b - (b - a) * (1 - weight))


@elementwise()
def floor_divide(a: Numbers, b: Numbers) -> Array:
    """a / b, rounded down. An integer division by zero gives 0."""
    return a // b


@elementwise()
def trunc_divide(a: Numbers, b: Numbers) -> Array:
    """a / b, rounded towards zero."""
    return functions.trunc_quotient(a, b)


@elementwise()
def remainder(a: Numbers, b: Numbers) -> Array:
    """What `floor_divide` leaves, with the sign of b."""
    return a % b


@elementwise()
def fmod(a: Numbers, b: Numbers) -> Array:
    """What `trunc_divide` leaves, with the sign of a."""
    return np.fmod(a, b)


@elementwise()
def power(a: Numbers, b: Numbers) -> Array:
    """a to the power b. For integers, rounded towards zero."""
    return functions.power(a, b)


@elementwise()
def negative(x: Numbers) -> Array:
    """-x."""
    return -x


@elementwise()
def absolute(x: Numbers) -> Array:
    """The magnitude of x."""
    return np.abs(x)


@elementwise()
def sign(x: Numbers) -> Array:
    """1 above zero, -1 below, and otherwise 0."""
    return np.where(x > 0, 1, np.where(x < 0, -1, 0))


@elementwise()
def copysign(a: Floats, b: Floats) -> Array:
    """The magnitude of a, with the sign of b."""
    return np.copysign(a, b)


@elementwise()
def maximum(a: Numbers, b: Numbers) -> Array:
    """The larger of a and b, or NaN if either is."""
    return np.maximum(a, b)


@elementwise()
def minimum(a: Numbers, b: Numbers) -> Array:
    """The smaller of a and b, or NaN if either is."""
    return np.minimum(a, b)


@elementwise()
def clamp(x: Numbers, low: Numbers, high: Numbers) -> Array:
    """minimum(maximum(x, low), high)."""
    return np.minimum(np.maximum(x, low), high)


@elementwise()
def floor(x: Floats) -> Array:
    """x, rounded down."""
    return np.floor(x)


@elementwise()
def ceil(x: Floats) -> Array:
    """x, rounded up."""
    return np.ceil(x)


@elementwise()
def trunc(x: Floats) -> Array:
    """x, rounded towards zero."""
    return np.trunc(x)


@elementwise()
def round(x: Floats) -> Array:
    """The nearest whole number, and the even one of two."""
    return np.rint(x)
