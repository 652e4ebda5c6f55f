"""A sparse, block-diagonal, symmetric or triangular operand."""

from dataclasses import dataclass
from typing import Any

from seqwire._shared.checks import Shape
from seqwire_server.objects.tensors import Resource


@dataclass
class Structure(Resource):
    """`array` is a `Sparse`, a `Blocks`, or else dense with the other triangle filled in."""

    noun = "a structured matrix"

    kind: str
    shape: Shape
    dtype: str
    array: Any
    charge: object

    def transposed(self) -> "Structure":
        return Structure(self.kind, self.shape[::-1], self.dtype, self.array.T, self.charge)
