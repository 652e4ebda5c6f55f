"""The members of Kaldi's CuMatrix, as operations named "matrix.MEMBER".

The methods of `seqwire.Matrix` give each member's formula.
"""

from seqwire._shared.operations.matrix import (  # noqa: F401
    activations,
    arithmetic,
    copies,
    groups,
    indexed,
    products,
    reductions,
)
