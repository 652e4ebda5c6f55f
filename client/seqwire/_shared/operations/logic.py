"""Comparisons, masks and bits."""

import numpy as np

from seqwire._shared.operations.formulas import elementwise
from seqwire._shared.operations.parameters import (
    Array,
    Bits,
    Floats,
    Integers,
    Mask,
    Numbers,
    Tensor,
)


@elementwise("bool")
def equal(a: Tensor, b: Tensor) -> Array:
    """a == b."""
    return a == b


@elementwise("bool")
def not_equal(a: Tensor, b: Tensor) -> Array:
    """a != b."""
    return a != b


@elementwise("bool")
def less(a: Numbers, b: Numbers) -> Array:
    """a < b."""
    return a < b


@elementwise("bool")
def less_equal(a: Numbers, b: Numbers) -> Array:
    """a <= b."""
    return a <= b


@elementwise("bool")
def is_finite(x: Floats) -> Array:
    """Whether x is neither infinite nor NaN."""
    return np.abs(x) < np.inf


@elementwise("bool")
def signbit(x: Floats) -> Array:
    """Whether x has its sign set, as -0.0 has."""
    return np.signbit(x)


@elementwise()
def where(condition: Mask, a: Tensor, b: Tensor) -> Array:
    """a where the condition holds, and b elsewhere."""
    return np.where(condition, a, b)


@elementwise()
def bitwise_and(a: Bits, b: Bits) -> Array:
    """a & b."""
    return a & b


@elementwise()
def bitwise_or(a: Bits, b: Bits) -> Array:
    """The bits that are set in a or in b."""
    return a | b


@elementwise()
def bitwise_xor(a: Bits, b: Bits) -> Array:
    """a ^ b."""
    return a ^ b


@elementwise()
def shift_left(a: Integers, b: Integers) -> Array:
    """a << b."""
    return a << b


@elementwise()
def shift_right(a: Integers, b: Integers) -> Array:
    """a >> b, which keeps the sign."""
    return a >> b
