from seqwire.v1 import rnn_pb2 as _rnn_pb2
from seqwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CreateLayer(_message.Message):
    __slots__ = ("result", "linear", "embedding", "dropout", "rnn", "parameters")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    LINEAR_FIELD_NUMBER: _ClassVar[int]
    EMBEDDING_FIELD_NUMBER: _ClassVar[int]
    DROPOUT_FIELD_NUMBER: _ClassVar[int]
    RNN_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    result: int
    linear: LinearSettings
    embedding: EmbeddingSettings
    dropout: DropoutSettings
    rnn: _rnn_pb2.RnnSettings
    parameters: _containers.RepeatedCompositeFieldContainer[Parameter]
    def __init__(self, result: _Optional[int] = ..., linear: _Optional[_Union[LinearSettings, _Mapping]] = ..., embedding: _Optional[_Union[EmbeddingSettings, _Mapping]] = ..., dropout: _Optional[_Union[DropoutSettings, _Mapping]] = ..., rnn: _Optional[_Union[_rnn_pb2.RnnSettings, _Mapping]] = ..., parameters: _Optional[_Iterable[_Union[Parameter, _Mapping]]] = ...) -> None: ...

class Parameter(_message.Message):
    __slots__ = ("name", "value", "gradient")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    GRADIENT_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: int
    gradient: int
    def __init__(self, name: _Optional[str] = ..., value: _Optional[int] = ..., gradient: _Optional[int] = ...) -> None: ...

class LinearSettings(_message.Message):
    __slots__ = ("in_features", "out_features", "bias", "dtype", "precision")
    IN_FEATURES_FIELD_NUMBER: _ClassVar[int]
    OUT_FEATURES_FIELD_NUMBER: _ClassVar[int]
    BIAS_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    in_features: int
    out_features: int
    bias: bool
    dtype: _tensor_pb2.DataType
    precision: _rnn_pb2.Precision
    def __init__(self, in_features: _Optional[int] = ..., out_features: _Optional[int] = ..., bias: bool = ..., dtype: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., precision: _Optional[_Union[_rnn_pb2.Precision, str]] = ...) -> None: ...

class EmbeddingSettings(_message.Message):
    __slots__ = ("num_embeddings", "embedding_dim", "padding_idx", "dtype", "precision")
    NUM_EMBEDDINGS_FIELD_NUMBER: _ClassVar[int]
    EMBEDDING_DIM_FIELD_NUMBER: _ClassVar[int]
    PADDING_IDX_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    num_embeddings: int
    embedding_dim: int
    padding_idx: int
    dtype: _tensor_pb2.DataType
    precision: _rnn_pb2.Precision
    def __init__(self, num_embeddings: _Optional[int] = ..., embedding_dim: _Optional[int] = ..., padding_idx: _Optional[int] = ..., dtype: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., precision: _Optional[_Union[_rnn_pb2.Precision, str]] = ...) -> None: ...

class DropoutSettings(_message.Message):
    __slots__ = ("p",)
    P_FIELD_NUMBER: _ClassVar[int]
    p: float
    def __init__(self, p: _Optional[float] = ...) -> None: ...

class LayerForward(_message.Message):
    __slots__ = ("layer", "x", "training", "result_run", "result_y")
    LAYER_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    TRAINING_FIELD_NUMBER: _ClassVar[int]
    RESULT_RUN_FIELD_NUMBER: _ClassVar[int]
    RESULT_Y_FIELD_NUMBER: _ClassVar[int]
    layer: int
    x: _tensor_pb2.Operand
    training: bool
    result_run: int
    result_y: int
    def __init__(self, layer: _Optional[int] = ..., x: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., training: bool = ..., result_run: _Optional[int] = ..., result_y: _Optional[int] = ...) -> None: ...

class LayerBackward(_message.Message):
    __slots__ = ("run", "dy", "retain", "result_dx")
    RUN_FIELD_NUMBER: _ClassVar[int]
    DY_FIELD_NUMBER: _ClassVar[int]
    RETAIN_FIELD_NUMBER: _ClassVar[int]
    RESULT_DX_FIELD_NUMBER: _ClassVar[int]
    run: int
    dy: _tensor_pb2.Operand
    retain: bool
    result_dx: int
    def __init__(self, run: _Optional[int] = ..., dy: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., retain: bool = ..., result_dx: _Optional[int] = ...) -> None: ...

class Seed(_message.Message):
    __slots__ = ("seed",)
    SEED_FIELD_NUMBER: _ClassVar[int]
    seed: int
    def __init__(self, seed: _Optional[int] = ...) -> None: ...

class GetRandomState(_message.Message):
    __slots__ = ("layer",)
    LAYER_FIELD_NUMBER: _ClassVar[int]
    layer: int
    def __init__(self, layer: _Optional[int] = ...) -> None: ...

class SetRandomState(_message.Message):
    __slots__ = ("layer", "state")
    LAYER_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    layer: int
    state: int
    def __init__(self, layer: _Optional[int] = ..., state: _Optional[int] = ...) -> None: ...
