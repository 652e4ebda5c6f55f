"""Making sparse, block-diagonal, symmetric and triangular operands."""

from dataclasses import dataclass
from typing import Any

from seqwire._shared.rules import matrices
from seqwire._shared.rules.checks import ITEM_BYTES, Shape, invalid, nbytes
from seqwire.v1 import matrix_pb2 as pb
from seqwire_server.backends.matrix.copies import copy_lower_to_upper, set_zero_above_diag
from seqwire_server.backends.matrix.structures import Blocks, Sparse
from seqwire_server.ops.handler import handler
from seqwire_server.ops.scope import Scope
from seqwire_server.ops.values import Resource, integers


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


@handler
def create_structured_matrix(scope: Scope, command: pb.CreateStructuredMatrix) -> None:
    scope.check_results(command, "result")
    match kind := command.WhichOneof("structure"):
        case "sparse":
            made = _sparse(scope, command.sparse)
        case "block_diagonal":
            made = _block_diagonal(scope, command.block_diagonal)
        case "symmetric" | "triangular":
            a = scope.operand("a", getattr(command, kind))
            charge = _charge(scope, nbytes(matrices.square(a), a.dtype))
            dense = scope.backend.dense(a.array, a.dtype, copy=True)
            complete = copy_lower_to_upper if kind == "symmetric" else set_zero_above_diag
            complete(scope.backend.matrices, dense)
            made = Structure(kind, a.shape, a.dtype, dense, charge)
        case _:
            raise invalid("structure", "missing", "sparse, block_diagonal, symmetric or triangular")
    scope.handles.bind(command.result, made)


def _sparse(scope: Scope, parts: pb.SparseParts) -> Structure:
    rows, cols, values = (scope.operand(n, getattr(parts, n)) for n in ("rows", "cols", "values"))
    shape = matrices.sparse(rows, cols, values, tuple(parts.shape))
    charge = _charge(scope, Sparse.size_bound(shape, values.shape[0], ITEM_BYTES[values.dtype]))
    sparse = Sparse.build(
        scope.backend.matrices,
        shape,
        integers("rows", rows, shape[0] - 1, "a row of the matrix"),
        integers("cols", cols, shape[1] - 1, "a column of the matrix"),
        values.host(),
    )
    return Structure("sparse", shape, values.dtype, sparse, charge)


def _block_diagonal(scope: Scope, parts: pb.DiagonalBlocks) -> Structure:
    blocks = [scope.operand(f"blocks[{index}]", each) for index, each in enumerate(parts.blocks)]
    shape, dtype = matrices.block_diagonal(blocks), blocks[0].dtype
    charge = _charge(scope, sum(nbytes(block.shape, dtype) for block in blocks))
    copies = [scope.backend.dense(block.array, dtype, copy=True) for block in blocks]
    return Structure("block_diagonal", shape, dtype, Blocks(copies), charge)


def _charge(scope: Scope, size_bytes: int) -> object:
    scope.memory.require(size_bytes)
    return scope.memory.charge(size_bytes)
