"""Matrices and vectors with Kaldi's members.

Each topic's methods are a class of their own, which `Matrix` joins. A method names its member and
hands its arguments to `call`. The members themselves are in `_shared.operations.matrix`.

This package loads at its first use. Import through it, not from its modules: Python would lock a
module before the package, while a thread that loads the package locks them the other way round.
"""

from seqwire._matrix.arguments import Int32Pair, MatrixElement
from seqwire._matrix.matrix import Matrix, MatrixDim, densify, new_matrix
from seqwire._matrix.vector import Vector
from seqwire._tensor.references import StructuredMatrix

__all__ = [
    "Int32Pair",
    "Matrix",
    "MatrixDim",
    "MatrixElement",
    "StructuredMatrix",
    "Vector",
    "densify",
    "new_matrix",
]
