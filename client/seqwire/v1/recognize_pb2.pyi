from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class RecognizeRequest(_message.Message):
    __slots__ = ("model", "width", "features")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    model: str
    width: int
    features: bytes
    def __init__(self, model: _Optional[str] = ..., width: _Optional[int] = ..., features: _Optional[bytes] = ...) -> None: ...

class RecognizeResponse(_message.Message):
    __slots__ = ("labels", "frames", "frames_seen", "score", "final")
    LABELS_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    FRAMES_SEEN_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    FINAL_FIELD_NUMBER: _ClassVar[int]
    labels: _containers.RepeatedScalarFieldContainer[int]
    frames: _containers.RepeatedScalarFieldContainer[int]
    frames_seen: int
    score: float
    final: bool
    def __init__(self, labels: _Optional[_Iterable[int]] = ..., frames: _Optional[_Iterable[int]] = ..., frames_seen: _Optional[int] = ..., score: _Optional[float] = ..., final: bool = ...) -> None: ...

class ModelInfo(_message.Message):
    __slots__ = ("name", "input_size", "classes", "blank")
    NAME_FIELD_NUMBER: _ClassVar[int]
    INPUT_SIZE_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    BLANK_FIELD_NUMBER: _ClassVar[int]
    name: str
    input_size: int
    classes: int
    blank: int
    def __init__(self, name: _Optional[str] = ..., input_size: _Optional[int] = ..., classes: _Optional[int] = ..., blank: _Optional[int] = ...) -> None: ...
