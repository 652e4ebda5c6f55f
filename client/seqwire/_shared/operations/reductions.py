"""Operations that reduce axes away."""

from seqwire._shared.operations.formulas import reduction
from seqwire._shared.operations.parameters import Array, Tensor


@reduction(empty=0, integers="int64")
def sum(x: Tensor) -> Array:
    """The sum over `axes`, by default all. That of integers or booleans is int64."""
    return x.sum(-1, keepdims=True)
