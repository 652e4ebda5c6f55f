"""Arithmetic and comparisons. Operands have one type, and their shapes broadcast."""

import numpy as np

from seqwire._shared.operations.formulas import elementwise, reduction
from seqwire._shared.operations.parameters import Array, Floats, Mask, Numbers, Tensor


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


@elementwise("bool")
def equal(a: Tensor, b: Tensor) -> Array:
    """a == b."""
    return a == b


@elementwise("bool")
def less(a: Numbers, b: Numbers) -> Array:
    """a < b."""
    return a < b


@elementwise()
def where(condition: Mask, a: Tensor, b: Tensor) -> Array:
    """a where the condition holds, and b elsewhere."""
    return np.where(condition, a, b)


@reduction(empty=0, integers="int64")
def sum(x: Tensor) -> Array:
    """The sum over `axes`, by default all. That of integers or booleans is int64."""
    return x.sum(-1, keepdims=True)
