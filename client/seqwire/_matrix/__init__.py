"""Matrices and vectors with Kaldi's members.

Each topic's methods are a class of their own, which `Matrix` joins. A method names its member and
hands its arguments to `call`, which reads from `_rules.matrices` what they must be.
"""

from seqwire._matrix.arguments import Int32Pair, MatrixElement
from seqwire._matrix.matrix import Matrix, MatrixDim
from seqwire._matrix.structured import StructuredMatrix
from seqwire._matrix.vector import Vector

__all__ = ["Int32Pair", "Matrix", "MatrixDim", "MatrixElement", "StructuredMatrix", "Vector"]
