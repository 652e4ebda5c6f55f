from seqwire.v1 import matrix_pb2 as _matrix_pb2
from seqwire.v1 import tensor_pb2 as _tensor_pb2
from seqwire.v1 import text_pb2 as _text_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Call(_message.Message):
    __slots__ = ("operation", "arguments", "results")
    OPERATION_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    operation: str
    arguments: _containers.RepeatedCompositeFieldContainer[Argument]
    results: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, operation: _Optional[str] = ..., arguments: _Optional[_Iterable[_Union[Argument, _Mapping]]] = ..., results: _Optional[_Iterable[int]] = ...) -> None: ...

class Argument(_message.Message):
    __slots__ = ("name", "tensor", "real", "integer", "flag", "structured", "pairs", "elements", "element_tensors", "references", "text", "integers", "tensors", "object", "texts")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    FLAG_FIELD_NUMBER: _ClassVar[int]
    STRUCTURED_FIELD_NUMBER: _ClassVar[int]
    PAIRS_FIELD_NUMBER: _ClassVar[int]
    ELEMENTS_FIELD_NUMBER: _ClassVar[int]
    ELEMENT_TENSORS_FIELD_NUMBER: _ClassVar[int]
    REFERENCES_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    INTEGERS_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    OBJECT_FIELD_NUMBER: _ClassVar[int]
    TEXTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    tensor: _tensor_pb2.Operand
    real: float
    integer: int
    flag: bool
    structured: _matrix_pb2.StructuredOperand
    pairs: _matrix_pb2.Int32Pairs
    elements: _matrix_pb2.MatrixElements
    element_tensors: _matrix_pb2.ElementTensors
    references: _matrix_pb2.RowReferences
    text: str
    integers: Integers
    tensors: Operands
    object: int
    texts: _text_pb2.Texts
    def __init__(self, name: _Optional[str] = ..., tensor: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., real: _Optional[float] = ..., integer: _Optional[int] = ..., flag: bool = ..., structured: _Optional[_Union[_matrix_pb2.StructuredOperand, _Mapping]] = ..., pairs: _Optional[_Union[_matrix_pb2.Int32Pairs, _Mapping]] = ..., elements: _Optional[_Union[_matrix_pb2.MatrixElements, _Mapping]] = ..., element_tensors: _Optional[_Union[_matrix_pb2.ElementTensors, _Mapping]] = ..., references: _Optional[_Union[_matrix_pb2.RowReferences, _Mapping]] = ..., text: _Optional[str] = ..., integers: _Optional[_Union[Integers, _Mapping]] = ..., tensors: _Optional[_Union[Operands, _Mapping]] = ..., object: _Optional[int] = ..., texts: _Optional[_Union[_text_pb2.Texts, _Mapping]] = ...) -> None: ...

class Integers(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, values: _Optional[_Iterable[int]] = ...) -> None: ...

class Operands(_message.Message):
    __slots__ = ("operands",)
    OPERANDS_FIELD_NUMBER: _ClassVar[int]
    operands: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Operand]
    def __init__(self, operands: _Optional[_Iterable[_Union[_tensor_pb2.Operand, _Mapping]]] = ...) -> None: ...

class CreateRoutine(_message.Message):
    __slots__ = ("result", "operands", "results", "calls")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    OPERANDS_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    result: int
    operands: _containers.RepeatedScalarFieldContainer[int]
    results: _containers.RepeatedScalarFieldContainer[int]
    calls: _containers.RepeatedCompositeFieldContainer[Call]
    def __init__(self, result: _Optional[int] = ..., operands: _Optional[_Iterable[int]] = ..., results: _Optional[_Iterable[int]] = ..., calls: _Optional[_Iterable[_Union[Call, _Mapping]]] = ...) -> None: ...

class RunRoutine(_message.Message):
    __slots__ = ("routine", "operands", "results")
    ROUTINE_FIELD_NUMBER: _ClassVar[int]
    OPERANDS_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    routine: int
    operands: _containers.RepeatedScalarFieldContainer[int]
    results: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, routine: _Optional[int] = ..., operands: _Optional[_Iterable[int]] = ..., results: _Optional[_Iterable[int]] = ...) -> None: ...

class OperationInfo(_message.Message):
    __slots__ = ("name", "signature")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    name: str
    signature: str
    def __init__(self, name: _Optional[str] = ..., signature: _Optional[str] = ...) -> None: ...
