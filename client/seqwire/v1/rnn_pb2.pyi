from seqwire.v1 import engine_pb2 as _engine_pb2
from seqwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Cell(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CELL_UNSPECIFIED: _ClassVar[Cell]
    CELL_LSTM: _ClassVar[Cell]
    CELL_GRU: _ClassVar[Cell]
    CELL_TANH: _ClassVar[Cell]
    CELL_RELU: _ClassVar[Cell]

class Bias(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    BIAS_UNSPECIFIED: _ClassVar[Bias]
    BIAS_DOUBLE: _ClassVar[Bias]
    BIAS_SINGLE: _ClassVar[Bias]
    BIAS_NONE: _ClassVar[Bias]

class Precision(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PRECISION_UNSPECIFIED: _ClassVar[Precision]
    PRECISION_FAST: _ClassVar[Precision]
    PRECISION_EXACT: _ClassVar[Precision]
CELL_UNSPECIFIED: Cell
CELL_LSTM: Cell
CELL_GRU: Cell
CELL_TANH: Cell
CELL_RELU: Cell
BIAS_UNSPECIFIED: Bias
BIAS_DOUBLE: Bias
BIAS_SINGLE: Bias
BIAS_NONE: Bias
PRECISION_UNSPECIFIED: Precision
PRECISION_FAST: Precision
PRECISION_EXACT: Precision

class RnnSettings(_message.Message):
    __slots__ = ("cell", "input_size", "hidden_size", "num_layers", "bidirectional", "bias", "dropout", "batch_first", "dtype", "precision", "engine", "proj_size")
    CELL_FIELD_NUMBER: _ClassVar[int]
    INPUT_SIZE_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_SIZE_FIELD_NUMBER: _ClassVar[int]
    NUM_LAYERS_FIELD_NUMBER: _ClassVar[int]
    BIDIRECTIONAL_FIELD_NUMBER: _ClassVar[int]
    BIAS_FIELD_NUMBER: _ClassVar[int]
    DROPOUT_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIRST_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    PROJ_SIZE_FIELD_NUMBER: _ClassVar[int]
    cell: Cell
    input_size: int
    hidden_size: int
    num_layers: int
    bidirectional: bool
    bias: Bias
    dropout: float
    batch_first: bool
    dtype: _tensor_pb2.DataType
    precision: Precision
    engine: _engine_pb2.Engine
    proj_size: int
    def __init__(self, cell: _Optional[_Union[Cell, str]] = ..., input_size: _Optional[int] = ..., hidden_size: _Optional[int] = ..., num_layers: _Optional[int] = ..., bidirectional: bool = ..., bias: _Optional[_Union[Bias, str]] = ..., dropout: _Optional[float] = ..., batch_first: bool = ..., dtype: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., precision: _Optional[_Union[Precision, str]] = ..., engine: _Optional[_Union[_engine_pb2.Engine, str]] = ..., proj_size: _Optional[int] = ...) -> None: ...

class RnnForward(_message.Message):
    __slots__ = ("layer", "x", "lengths", "h", "c", "training", "result_run", "result_y", "result_h", "result_c", "packed_frames")
    LAYER_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    H_FIELD_NUMBER: _ClassVar[int]
    C_FIELD_NUMBER: _ClassVar[int]
    TRAINING_FIELD_NUMBER: _ClassVar[int]
    RESULT_RUN_FIELD_NUMBER: _ClassVar[int]
    RESULT_Y_FIELD_NUMBER: _ClassVar[int]
    RESULT_H_FIELD_NUMBER: _ClassVar[int]
    RESULT_C_FIELD_NUMBER: _ClassVar[int]
    PACKED_FRAMES_FIELD_NUMBER: _ClassVar[int]
    layer: int
    x: _tensor_pb2.Operand
    lengths: _tensor_pb2.Operand
    h: _tensor_pb2.Operand
    c: _tensor_pb2.Operand
    training: bool
    result_run: int
    result_y: int
    result_h: int
    result_c: int
    packed_frames: int
    def __init__(self, layer: _Optional[int] = ..., x: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., lengths: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., h: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., c: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., training: bool = ..., result_run: _Optional[int] = ..., result_y: _Optional[int] = ..., result_h: _Optional[int] = ..., result_c: _Optional[int] = ..., packed_frames: _Optional[int] = ...) -> None: ...

class RnnBackward(_message.Message):
    __slots__ = ("run", "dy", "dh", "dc", "retain", "result_dx", "result_dh", "result_dc")
    RUN_FIELD_NUMBER: _ClassVar[int]
    DY_FIELD_NUMBER: _ClassVar[int]
    DH_FIELD_NUMBER: _ClassVar[int]
    DC_FIELD_NUMBER: _ClassVar[int]
    RETAIN_FIELD_NUMBER: _ClassVar[int]
    RESULT_DX_FIELD_NUMBER: _ClassVar[int]
    RESULT_DH_FIELD_NUMBER: _ClassVar[int]
    RESULT_DC_FIELD_NUMBER: _ClassVar[int]
    run: int
    dy: _tensor_pb2.Operand
    dh: _tensor_pb2.Operand
    dc: _tensor_pb2.Operand
    retain: bool
    result_dx: int
    result_dh: int
    result_dc: int
    def __init__(self, run: _Optional[int] = ..., dy: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., dh: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., dc: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., retain: bool = ..., result_dx: _Optional[int] = ..., result_dh: _Optional[int] = ..., result_dc: _Optional[int] = ...) -> None: ...

class GetRnnState(_message.Message):
    __slots__ = ("layer",)
    LAYER_FIELD_NUMBER: _ClassVar[int]
    layer: int
    def __init__(self, layer: _Optional[int] = ...) -> None: ...

class RnnState(_message.Message):
    __slots__ = ("engine", "variant", "reason", "input_size", "hidden_size", "proj_size", "dtype", "bias", "layout", "dropout_state", "repacks", "weight_space_bytes", "persistent", "slots", "slot_hits", "slot_misses", "slot_evictions", "graph_replays")
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    VARIANT_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    INPUT_SIZE_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_SIZE_FIELD_NUMBER: _ClassVar[int]
    PROJ_SIZE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    BIAS_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    DROPOUT_STATE_FIELD_NUMBER: _ClassVar[int]
    REPACKS_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_SPACE_BYTES_FIELD_NUMBER: _ClassVar[int]
    PERSISTENT_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    SLOT_HITS_FIELD_NUMBER: _ClassVar[int]
    SLOT_MISSES_FIELD_NUMBER: _ClassVar[int]
    SLOT_EVICTIONS_FIELD_NUMBER: _ClassVar[int]
    GRAPH_REPLAYS_FIELD_NUMBER: _ClassVar[int]
    engine: str
    variant: str
    reason: str
    input_size: int
    hidden_size: int
    proj_size: int
    dtype: str
    bias: str
    layout: str
    dropout_state: int
    repacks: int
    weight_space_bytes: int
    persistent: str
    slots: _containers.RepeatedCompositeFieldContainer[RnnSlot]
    slot_hits: int
    slot_misses: int
    slot_evictions: int
    graph_replays: int
    def __init__(self, engine: _Optional[str] = ..., variant: _Optional[str] = ..., reason: _Optional[str] = ..., input_size: _Optional[int] = ..., hidden_size: _Optional[int] = ..., proj_size: _Optional[int] = ..., dtype: _Optional[str] = ..., bias: _Optional[str] = ..., layout: _Optional[str] = ..., dropout_state: _Optional[int] = ..., repacks: _Optional[int] = ..., weight_space_bytes: _Optional[int] = ..., persistent: _Optional[str] = ..., slots: _Optional[_Iterable[_Union[RnnSlot, _Mapping]]] = ..., slot_hits: _Optional[int] = ..., slot_misses: _Optional[int] = ..., slot_evictions: _Optional[int] = ..., graph_replays: _Optional[int] = ...) -> None: ...

class RnnSlot(_message.Message):
    __slots__ = ("frames", "batch", "training", "work_bytes", "reserve_bytes")
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    TRAINING_FIELD_NUMBER: _ClassVar[int]
    WORK_BYTES_FIELD_NUMBER: _ClassVar[int]
    RESERVE_BYTES_FIELD_NUMBER: _ClassVar[int]
    frames: int
    batch: int
    training: bool
    work_bytes: int
    reserve_bytes: int
    def __init__(self, frames: _Optional[int] = ..., batch: _Optional[int] = ..., training: bool = ..., work_bytes: _Optional[int] = ..., reserve_bytes: _Optional[int] = ...) -> None: ...
