from seqwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Algorithm(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ALGORITHM_UNSPECIFIED: _ClassVar[Algorithm]
    ALGORITHM_ADAM: _ClassVar[Algorithm]
    ALGORITHM_SGD: _ClassVar[Algorithm]
ALGORITHM_UNSPECIFIED: Algorithm
ALGORITHM_ADAM: Algorithm
ALGORITHM_SGD: Algorithm

class CreateOptimizer(_message.Message):
    __slots__ = ("result", "algorithm", "slots", "result_steps", "result_skipped")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    RESULT_STEPS_FIELD_NUMBER: _ClassVar[int]
    RESULT_SKIPPED_FIELD_NUMBER: _ClassVar[int]
    result: int
    algorithm: Algorithm
    slots: _containers.RepeatedCompositeFieldContainer[OptimizerSlot]
    result_steps: int
    result_skipped: int
    def __init__(self, result: _Optional[int] = ..., algorithm: _Optional[_Union[Algorithm, str]] = ..., slots: _Optional[_Iterable[_Union[OptimizerSlot, _Mapping]]] = ..., result_steps: _Optional[int] = ..., result_skipped: _Optional[int] = ...) -> None: ...

class OptimizerSlot(_message.Message):
    __slots__ = ("value", "gradient", "result_moments")
    VALUE_FIELD_NUMBER: _ClassVar[int]
    GRADIENT_FIELD_NUMBER: _ClassVar[int]
    RESULT_MOMENTS_FIELD_NUMBER: _ClassVar[int]
    value: _tensor_pb2.Operand
    gradient: _tensor_pb2.Operand
    result_moments: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, value: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., gradient: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., result_moments: _Optional[_Iterable[int]] = ...) -> None: ...

class OptimizerStep(_message.Message):
    __slots__ = ("optimizer", "adam", "sgd", "result_norm", "groups")
    OPTIMIZER_FIELD_NUMBER: _ClassVar[int]
    ADAM_FIELD_NUMBER: _ClassVar[int]
    SGD_FIELD_NUMBER: _ClassVar[int]
    RESULT_NORM_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    optimizer: int
    adam: AdamSettings
    sgd: SgdSettings
    result_norm: int
    groups: _tensor_pb2.Operand
    def __init__(self, optimizer: _Optional[int] = ..., adam: _Optional[_Union[AdamSettings, _Mapping]] = ..., sgd: _Optional[_Union[SgdSettings, _Mapping]] = ..., result_norm: _Optional[int] = ..., groups: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ...) -> None: ...

class AdamSettings(_message.Message):
    __slots__ = ("lr", "weight_decay", "decoupled", "max_grad_norm", "beta1", "beta2", "eps")
    LR_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_DECAY_FIELD_NUMBER: _ClassVar[int]
    DECOUPLED_FIELD_NUMBER: _ClassVar[int]
    MAX_GRAD_NORM_FIELD_NUMBER: _ClassVar[int]
    BETA1_FIELD_NUMBER: _ClassVar[int]
    BETA2_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    lr: float
    weight_decay: float
    decoupled: bool
    max_grad_norm: float
    beta1: float
    beta2: float
    eps: float
    def __init__(self, lr: _Optional[float] = ..., weight_decay: _Optional[float] = ..., decoupled: bool = ..., max_grad_norm: _Optional[float] = ..., beta1: _Optional[float] = ..., beta2: _Optional[float] = ..., eps: _Optional[float] = ...) -> None: ...

class SgdSettings(_message.Message):
    __slots__ = ("lr", "weight_decay", "decoupled", "max_grad_norm", "momentum")
    LR_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_DECAY_FIELD_NUMBER: _ClassVar[int]
    DECOUPLED_FIELD_NUMBER: _ClassVar[int]
    MAX_GRAD_NORM_FIELD_NUMBER: _ClassVar[int]
    MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    lr: float
    weight_decay: float
    decoupled: bool
    max_grad_norm: float
    momentum: float
    def __init__(self, lr: _Optional[float] = ..., weight_decay: _Optional[float] = ..., decoupled: bool = ..., max_grad_norm: _Optional[float] = ..., momentum: _Optional[float] = ...) -> None: ...
