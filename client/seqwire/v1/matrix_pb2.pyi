from seqwire.v1 import matrix_member_pb2 as _matrix_member_pb2
from seqwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class MatrixCall(_message.Message):
    __slots__ = ("member", "target", "arguments", "alpha", "beta", "allow_tf32", "result")
    MEMBER_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    ALLOW_TF32_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    member: _matrix_member_pb2.MatrixMember
    target: _tensor_pb2.Operand
    arguments: _containers.RepeatedCompositeFieldContainer[MatrixArgument]
    alpha: float
    beta: float
    allow_tf32: bool
    result: int
    def __init__(self, member: _Optional[_Union[_matrix_member_pb2.MatrixMember, str]] = ..., target: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., arguments: _Optional[_Iterable[_Union[MatrixArgument, _Mapping]]] = ..., alpha: _Optional[float] = ..., beta: _Optional[float] = ..., allow_tf32: bool = ..., result: _Optional[int] = ...) -> None: ...

class MatrixArgument(_message.Message):
    __slots__ = ("tensor", "real", "integer", "flag", "structured", "pairs", "elements", "element_tensors", "references")
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    FLAG_FIELD_NUMBER: _ClassVar[int]
    STRUCTURED_FIELD_NUMBER: _ClassVar[int]
    PAIRS_FIELD_NUMBER: _ClassVar[int]
    ELEMENTS_FIELD_NUMBER: _ClassVar[int]
    ELEMENT_TENSORS_FIELD_NUMBER: _ClassVar[int]
    REFERENCES_FIELD_NUMBER: _ClassVar[int]
    tensor: _tensor_pb2.Operand
    real: float
    integer: int
    flag: bool
    structured: StructuredOperand
    pairs: Int32Pairs
    elements: MatrixElements
    element_tensors: ElementTensors
    references: RowReferences
    def __init__(self, tensor: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., real: _Optional[float] = ..., integer: _Optional[int] = ..., flag: bool = ..., structured: _Optional[_Union[StructuredOperand, _Mapping]] = ..., pairs: _Optional[_Union[Int32Pairs, _Mapping]] = ..., elements: _Optional[_Union[MatrixElements, _Mapping]] = ..., element_tensors: _Optional[_Union[ElementTensors, _Mapping]] = ..., references: _Optional[_Union[RowReferences, _Mapping]] = ...) -> None: ...

class StructuredOperand(_message.Message):
    __slots__ = ("handle", "transposed")
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSED_FIELD_NUMBER: _ClassVar[int]
    handle: int
    transposed: bool
    def __init__(self, handle: _Optional[int] = ..., transposed: bool = ...) -> None: ...

class Int32Pair(_message.Message):
    __slots__ = ("first", "second")
    FIRST_FIELD_NUMBER: _ClassVar[int]
    SECOND_FIELD_NUMBER: _ClassVar[int]
    first: int
    second: int
    def __init__(self, first: _Optional[int] = ..., second: _Optional[int] = ...) -> None: ...

class Int32Pairs(_message.Message):
    __slots__ = ("pairs",)
    PAIRS_FIELD_NUMBER: _ClassVar[int]
    pairs: _containers.RepeatedCompositeFieldContainer[Int32Pair]
    def __init__(self, pairs: _Optional[_Iterable[_Union[Int32Pair, _Mapping]]] = ...) -> None: ...

class MatrixElement(_message.Message):
    __slots__ = ("row", "column", "weight")
    ROW_FIELD_NUMBER: _ClassVar[int]
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    row: int
    column: int
    weight: float
    def __init__(self, row: _Optional[int] = ..., column: _Optional[int] = ..., weight: _Optional[float] = ...) -> None: ...

class MatrixElements(_message.Message):
    __slots__ = ("elements",)
    ELEMENTS_FIELD_NUMBER: _ClassVar[int]
    elements: _containers.RepeatedCompositeFieldContainer[MatrixElement]
    def __init__(self, elements: _Optional[_Iterable[_Union[MatrixElement, _Mapping]]] = ...) -> None: ...

class ElementTensors(_message.Message):
    __slots__ = ("cells", "weights")
    CELLS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    cells: _tensor_pb2.Operand
    weights: _tensor_pb2.Operand
    def __init__(self, cells: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., weights: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ...) -> None: ...

class RowReferences(_message.Message):
    __slots__ = ("matrices", "places")
    MATRICES_FIELD_NUMBER: _ClassVar[int]
    PLACES_FIELD_NUMBER: _ClassVar[int]
    matrices: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Operand]
    places: _tensor_pb2.Operand
    def __init__(self, matrices: _Optional[_Iterable[_Union[_tensor_pb2.Operand, _Mapping]]] = ..., places: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ...) -> None: ...

class CreateStructuredMatrix(_message.Message):
    __slots__ = ("result", "sparse", "block_diagonal", "symmetric", "triangular")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    SPARSE_FIELD_NUMBER: _ClassVar[int]
    BLOCK_DIAGONAL_FIELD_NUMBER: _ClassVar[int]
    SYMMETRIC_FIELD_NUMBER: _ClassVar[int]
    TRIANGULAR_FIELD_NUMBER: _ClassVar[int]
    result: int
    sparse: SparseParts
    block_diagonal: DiagonalBlocks
    symmetric: _tensor_pb2.Operand
    triangular: _tensor_pb2.Operand
    def __init__(self, result: _Optional[int] = ..., sparse: _Optional[_Union[SparseParts, _Mapping]] = ..., block_diagonal: _Optional[_Union[DiagonalBlocks, _Mapping]] = ..., symmetric: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., triangular: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ...) -> None: ...

class SparseParts(_message.Message):
    __slots__ = ("rows", "cols", "values", "shape")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    COLS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    rows: _tensor_pb2.Operand
    cols: _tensor_pb2.Operand
    values: _tensor_pb2.Operand
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, rows: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., cols: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., values: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...

class DiagonalBlocks(_message.Message):
    __slots__ = ("blocks",)
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    blocks: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Operand]
    def __init__(self, blocks: _Optional[_Iterable[_Union[_tensor_pb2.Operand, _Mapping]]] = ...) -> None: ...
