from seqwire.v1 import text_pb2 as _text_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SampleFormat(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SAMPLE_FORMAT_UNSPECIFIED: _ClassVar[SampleFormat]
    SAMPLE_FORMAT_INT16: _ClassVar[SampleFormat]
    SAMPLE_FORMAT_FLOAT32: _ClassVar[SampleFormat]
SAMPLE_FORMAT_UNSPECIFIED: SampleFormat
SAMPLE_FORMAT_INT16: SampleFormat
SAMPLE_FORMAT_FLOAT32: SampleFormat

class TranscribeRequest(_message.Message):
    __slots__ = ("settings", "lines", "finish", "samples")
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    LINES_FIELD_NUMBER: _ClassVar[int]
    FINISH_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    settings: TranscribeSettings
    lines: _containers.RepeatedScalarFieldContainer[str]
    finish: bool
    samples: bytes
    def __init__(self, settings: _Optional[_Union[TranscribeSettings, _Mapping]] = ..., lines: _Optional[_Iterable[str]] = ..., finish: bool = ..., samples: _Optional[bytes] = ...) -> None: ...

class TranscribeSettings(_message.Message):
    __slots__ = ("model", "format", "sample_rate", "width", "hotwords", "decoder_key", "align", "keep_open")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_RATE_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HOTWORDS_FIELD_NUMBER: _ClassVar[int]
    DECODER_KEY_FIELD_NUMBER: _ClassVar[int]
    ALIGN_FIELD_NUMBER: _ClassVar[int]
    KEEP_OPEN_FIELD_NUMBER: _ClassVar[int]
    model: str
    format: SampleFormat
    sample_rate: int
    width: int
    hotwords: _containers.RepeatedScalarFieldContainer[str]
    decoder_key: bytes
    align: bool
    keep_open: bool
    def __init__(self, model: _Optional[str] = ..., format: _Optional[_Union[SampleFormat, str]] = ..., sample_rate: _Optional[int] = ..., width: _Optional[int] = ..., hotwords: _Optional[_Iterable[str]] = ..., decoder_key: _Optional[bytes] = ..., align: bool = ..., keep_open: bool = ...) -> None: ...

class TranscribeResponse(_message.Message):
    __slots__ = ("segments", "done_seconds", "final")
    SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    DONE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    FINAL_FIELD_NUMBER: _ClassVar[int]
    segments: _containers.RepeatedCompositeFieldContainer[_text_pb2.Segment]
    done_seconds: float
    final: bool
    def __init__(self, segments: _Optional[_Iterable[_Union[_text_pb2.Segment, _Mapping]]] = ..., done_seconds: _Optional[float] = ..., final: bool = ...) -> None: ...
