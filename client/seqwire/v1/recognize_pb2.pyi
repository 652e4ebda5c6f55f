from seqwire.v1 import text_pb2 as _text_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RecognizeRequest(_message.Message):
    __slots__ = ("model", "width", "features", "search", "resumable", "resume", "finish", "close")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    RESUMABLE_FIELD_NUMBER: _ClassVar[int]
    RESUME_FIELD_NUMBER: _ClassVar[int]
    FINISH_FIELD_NUMBER: _ClassVar[int]
    CLOSE_FIELD_NUMBER: _ClassVar[int]
    model: str
    width: int
    features: bytes
    search: StreamSearch
    resumable: bool
    resume: RecognizeResumption
    finish: bool
    close: bool
    def __init__(self, model: _Optional[str] = ..., width: _Optional[int] = ..., features: _Optional[bytes] = ..., search: _Optional[_Union[StreamSearch, _Mapping]] = ..., resumable: bool = ..., resume: _Optional[_Union[RecognizeResumption, _Mapping]] = ..., finish: bool = ..., close: bool = ...) -> None: ...

class StreamSearch(_message.Message):
    __slots__ = ("decoder_key", "hotwords", "nbest")
    DECODER_KEY_FIELD_NUMBER: _ClassVar[int]
    HOTWORDS_FIELD_NUMBER: _ClassVar[int]
    NBEST_FIELD_NUMBER: _ClassVar[int]
    decoder_key: bytes
    hotwords: _containers.RepeatedScalarFieldContainer[str]
    nbest: int
    def __init__(self, decoder_key: _Optional[bytes] = ..., hotwords: _Optional[_Iterable[str]] = ..., nbest: _Optional[int] = ...) -> None: ...

class RecognizeResumption(_message.Message):
    __slots__ = ("secret", "attempt", "responses_received")
    SECRET_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    RESPONSES_RECEIVED_FIELD_NUMBER: _ClassVar[int]
    secret: bytes
    attempt: int
    responses_received: int
    def __init__(self, secret: _Optional[bytes] = ..., attempt: _Optional[int] = ..., responses_received: _Optional[int] = ...) -> None: ...

class RecognizeResponse(_message.Message):
    __slots__ = ("labels", "frames", "frames_seen", "score", "final", "secret", "lease_seconds", "settled", "tentative")
    LABELS_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    FRAMES_SEEN_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    FINAL_FIELD_NUMBER: _ClassVar[int]
    SECRET_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SETTLED_FIELD_NUMBER: _ClassVar[int]
    TENTATIVE_FIELD_NUMBER: _ClassVar[int]
    labels: _containers.RepeatedScalarFieldContainer[int]
    frames: _containers.RepeatedScalarFieldContainer[int]
    frames_seen: int
    score: float
    final: bool
    secret: bytes
    lease_seconds: float
    settled: _text_pb2.Segment
    tentative: _text_pb2.Segment
    def __init__(self, labels: _Optional[_Iterable[int]] = ..., frames: _Optional[_Iterable[int]] = ..., frames_seen: _Optional[int] = ..., score: _Optional[float] = ..., final: bool = ..., secret: _Optional[bytes] = ..., lease_seconds: _Optional[float] = ..., settled: _Optional[_Union[_text_pb2.Segment, _Mapping]] = ..., tentative: _Optional[_Union[_text_pb2.Segment, _Mapping]] = ...) -> None: ...

class RecognizeManyRequest(_message.Message):
    __slots__ = ("number", "responses_received", "close", "open", "streams", "frame_counts", "widths", "features", "finish", "resume", "end")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    RESPONSES_RECEIVED_FIELD_NUMBER: _ClassVar[int]
    CLOSE_FIELD_NUMBER: _ClassVar[int]
    OPEN_FIELD_NUMBER: _ClassVar[int]
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    FRAME_COUNTS_FIELD_NUMBER: _ClassVar[int]
    WIDTHS_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    FINISH_FIELD_NUMBER: _ClassVar[int]
    RESUME_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    number: int
    responses_received: int
    close: _containers.RepeatedScalarFieldContainer[int]
    open: _containers.RepeatedCompositeFieldContainer[OpenStream]
    streams: _containers.RepeatedScalarFieldContainer[int]
    frame_counts: _containers.RepeatedScalarFieldContainer[int]
    widths: _containers.RepeatedScalarFieldContainer[int]
    features: bytes
    finish: _containers.RepeatedScalarFieldContainer[int]
    resume: RecognizeResumption
    end: bool
    def __init__(self, number: _Optional[int] = ..., responses_received: _Optional[int] = ..., close: _Optional[_Iterable[int]] = ..., open: _Optional[_Iterable[_Union[OpenStream, _Mapping]]] = ..., streams: _Optional[_Iterable[int]] = ..., frame_counts: _Optional[_Iterable[int]] = ..., widths: _Optional[_Iterable[int]] = ..., features: _Optional[bytes] = ..., finish: _Optional[_Iterable[int]] = ..., resume: _Optional[_Union[RecognizeResumption, _Mapping]] = ..., end: bool = ...) -> None: ...

class OpenStream(_message.Message):
    __slots__ = ("stream", "model", "search")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    stream: int
    model: str
    search: StreamSearch
    def __init__(self, stream: _Optional[int] = ..., model: _Optional[str] = ..., search: _Optional[_Union[StreamSearch, _Mapping]] = ...) -> None: ...

class RecognizeManyResponse(_message.Message):
    __slots__ = ("secret", "lease_seconds", "requests_received", "opened", "streams", "frames_seen", "scores", "label_counts", "labels", "frames", "words", "finished", "failures", "closed")
    SECRET_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    REQUESTS_RECEIVED_FIELD_NUMBER: _ClassVar[int]
    OPENED_FIELD_NUMBER: _ClassVar[int]
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    FRAMES_SEEN_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    LABEL_COUNTS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    CLOSED_FIELD_NUMBER: _ClassVar[int]
    secret: bytes
    lease_seconds: float
    requests_received: int
    opened: _containers.RepeatedScalarFieldContainer[int]
    streams: _containers.RepeatedScalarFieldContainer[int]
    frames_seen: _containers.RepeatedScalarFieldContainer[int]
    scores: _containers.RepeatedScalarFieldContainer[float]
    label_counts: _containers.RepeatedScalarFieldContainer[int]
    labels: _containers.RepeatedScalarFieldContainer[int]
    frames: _containers.RepeatedScalarFieldContainer[int]
    words: _containers.RepeatedCompositeFieldContainer[StreamWords]
    finished: _containers.RepeatedScalarFieldContainer[int]
    failures: _containers.RepeatedCompositeFieldContainer[StreamFailure]
    closed: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, secret: _Optional[bytes] = ..., lease_seconds: _Optional[float] = ..., requests_received: _Optional[int] = ..., opened: _Optional[_Iterable[int]] = ..., streams: _Optional[_Iterable[int]] = ..., frames_seen: _Optional[_Iterable[int]] = ..., scores: _Optional[_Iterable[float]] = ..., label_counts: _Optional[_Iterable[int]] = ..., labels: _Optional[_Iterable[int]] = ..., frames: _Optional[_Iterable[int]] = ..., words: _Optional[_Iterable[_Union[StreamWords, _Mapping]]] = ..., finished: _Optional[_Iterable[int]] = ..., failures: _Optional[_Iterable[_Union[StreamFailure, _Mapping]]] = ..., closed: _Optional[_Iterable[int]] = ...) -> None: ...

class StreamWords(_message.Message):
    __slots__ = ("stream", "settled", "tentative")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    SETTLED_FIELD_NUMBER: _ClassVar[int]
    TENTATIVE_FIELD_NUMBER: _ClassVar[int]
    stream: int
    settled: _text_pb2.Segment
    tentative: _text_pb2.Segment
    def __init__(self, stream: _Optional[int] = ..., settled: _Optional[_Union[_text_pb2.Segment, _Mapping]] = ..., tentative: _Optional[_Union[_text_pb2.Segment, _Mapping]] = ...) -> None: ...

class StreamFailure(_message.Message):
    __slots__ = ("stream", "code", "message")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    stream: int
    code: int
    message: str
    def __init__(self, stream: _Optional[int] = ..., code: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class ModelInfo(_message.Message):
    __slots__ = ("name", "input_size", "classes", "blank", "alphabet", "sample_rate", "frame_seconds", "whole_recordings_only")
    NAME_FIELD_NUMBER: _ClassVar[int]
    INPUT_SIZE_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    BLANK_FIELD_NUMBER: _ClassVar[int]
    ALPHABET_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_RATE_FIELD_NUMBER: _ClassVar[int]
    FRAME_SECONDS_FIELD_NUMBER: _ClassVar[int]
    WHOLE_RECORDINGS_ONLY_FIELD_NUMBER: _ClassVar[int]
    name: str
    input_size: int
    classes: int
    blank: int
    alphabet: _text_pb2.Alphabet
    sample_rate: int
    frame_seconds: float
    whole_recordings_only: bool
    def __init__(self, name: _Optional[str] = ..., input_size: _Optional[int] = ..., classes: _Optional[int] = ..., blank: _Optional[int] = ..., alphabet: _Optional[_Union[_text_pb2.Alphabet, _Mapping]] = ..., sample_rate: _Optional[int] = ..., frame_seconds: _Optional[float] = ..., whole_recordings_only: bool = ...) -> None: ...
