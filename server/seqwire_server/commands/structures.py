"""Making sparse, block-diagonal, symmetric and triangular operands."""

from seqwire._shared.checks import ITEM_BYTES, invalid, nbytes, within
from seqwire._shared.operations.matrix.copies import copy_lower_to_upper, set_zero_above_diag
from seqwire._shared.operations.matrix.structures import Blocks, Sparse
from seqwire._shared.settings import structured
from seqwire.v1 import matrix_pb2 as pb
from seqwire_server.commands.handler import handler
from seqwire_server.objects.scope import Scope
from seqwire_server.objects.structures import Structure


@handler
def create_structured_matrix(scope: Scope, command: pb.CreateStructuredMatrix) -> None:
    scope.check_result(command.result)
    match kind := command.WhichOneof("structure"):
        case "sparse":
            made = _sparse(scope, command.sparse)
        case "block_diagonal":
            made = _block_diagonal(scope, command.block_diagonal)
        case "symmetric" | "triangular":
            a = scope.operand("a", getattr(command, kind))
            charge = scope.memory.hold(nbytes(structured.square(a), a.dtype))
            dense = scope.backend.dense(a.array, a.dtype, copy=True)
            complete = copy_lower_to_upper if kind == "symmetric" else set_zero_above_diag
            complete(scope.backend.primitives, dense)
            made = Structure(kind, a.shape, a.dtype, dense, charge)
        case _:
            raise invalid("structure", "missing", "sparse, block_diagonal, symmetric or triangular")
    scope.handles.bind(command.result, made)


def _sparse(scope: Scope, parts: pb.SparseParts) -> Structure:
    rows, cols, values = (scope.operand(n, getattr(parts, n)) for n in ("rows", "cols", "values"))
    shape = structured.sparse(rows, cols, values, tuple(parts.shape))
    charge = scope.memory.hold(Sparse.size_bound(shape, values.shape[0], ITEM_BYTES[values.dtype]))
    sparse = Sparse.build(
        scope.backend.primitives,
        shape,
        within("rows", rows.host().astype("int64"), shape[0] - 1, "a row of the matrix"),
        within("cols", cols.host().astype("int64"), shape[1] - 1, "a column of the matrix"),
        values.host(),
    )
    return Structure("sparse", shape, values.dtype, sparse, charge)


def _block_diagonal(scope: Scope, parts: pb.DiagonalBlocks) -> Structure:
    blocks = [scope.operand(f"blocks[{index}]", each) for index, each in enumerate(parts.blocks)]
    shape, dtype = structured.block_diagonal(blocks), blocks[0].dtype
    charge = scope.memory.hold(sum(nbytes(block.shape, dtype) for block in blocks))
    copies = [scope.backend.dense(block.array, dtype, copy=True) for block in blocks]
    return Structure("block_diagonal", shape, dtype, Blocks(copies), charge)
