from seqwire.v1 import ctc_pb2 as _ctc_pb2
from seqwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class LmUnit(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LM_UNIT_UNSPECIFIED: _ClassVar[LmUnit]
    LM_UNIT_WORDS: _ClassVar[LmUnit]
    LM_UNIT_TOKENS: _ClassVar[LmUnit]
LM_UNIT_UNSPECIFIED: LmUnit
LM_UNIT_WORDS: LmUnit
LM_UNIT_TOKENS: LmUnit

class Texts(_message.Message):
    __slots__ = ("values", "code_points")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    CODE_POINTS_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[str]
    code_points: _tensor_pb2.Operand
    def __init__(self, values: _Optional[_Iterable[str]] = ..., code_points: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ...) -> None: ...

class Alphabet(_message.Message):
    __slots__ = ("tokens", "pieces", "blank")
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    PIECES_FIELD_NUMBER: _ClassVar[int]
    BLANK_FIELD_NUMBER: _ClassVar[int]
    tokens: _containers.RepeatedScalarFieldContainer[str]
    pieces: _containers.RepeatedScalarFieldContainer[bytes]
    blank: int
    def __init__(self, tokens: _Optional[_Iterable[str]] = ..., pieces: _Optional[_Iterable[bytes]] = ..., blank: _Optional[int] = ...) -> None: ...

class ScoreSettings(_message.Message):
    __slots__ = ("alphabet", "input", "frame_seconds")
    ALPHABET_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    FRAME_SECONDS_FIELD_NUMBER: _ClassVar[int]
    alphabet: Alphabet
    input: _ctc_pb2.CtcInput
    frame_seconds: float
    def __init__(self, alphabet: _Optional[_Union[Alphabet, _Mapping]] = ..., input: _Optional[_Union[_ctc_pb2.CtcInput, str]] = ..., frame_seconds: _Optional[float] = ...) -> None: ...

class CreateLanguageModel(_message.Message):
    __slots__ = ("result", "words", "order", "last_words", "scores", "backoffs", "children")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    LAST_WORDS_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    BACKOFFS_FIELD_NUMBER: _ClassVar[int]
    CHILDREN_FIELD_NUMBER: _ClassVar[int]
    result: int
    words: Texts
    order: int
    last_words: _tensor_pb2.Operand
    scores: _tensor_pb2.Operand
    backoffs: _tensor_pb2.Operand
    children: _tensor_pb2.Operand
    def __init__(self, result: _Optional[int] = ..., words: _Optional[_Union[Texts, _Mapping]] = ..., order: _Optional[int] = ..., last_words: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., scores: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., backoffs: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ..., children: _Optional[_Union[_tensor_pb2.Operand, _Mapping]] = ...) -> None: ...

class SearchSettings(_message.Message):
    __slots__ = ("beam", "lm_weight", "word_bonus", "hotword_weight", "lm_unit")
    BEAM_FIELD_NUMBER: _ClassVar[int]
    LM_WEIGHT_FIELD_NUMBER: _ClassVar[int]
    WORD_BONUS_FIELD_NUMBER: _ClassVar[int]
    HOTWORD_WEIGHT_FIELD_NUMBER: _ClassVar[int]
    LM_UNIT_FIELD_NUMBER: _ClassVar[int]
    beam: int
    lm_weight: float
    word_bonus: float
    hotword_weight: float
    lm_unit: LmUnit
    def __init__(self, beam: _Optional[int] = ..., lm_weight: _Optional[float] = ..., word_bonus: _Optional[float] = ..., hotword_weight: _Optional[float] = ..., lm_unit: _Optional[_Union[LmUnit, str]] = ...) -> None: ...

class CreateDecoder(_message.Message):
    __slots__ = ("result", "scores", "search", "lm", "lexicon", "key")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    LM_FIELD_NUMBER: _ClassVar[int]
    LEXICON_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    result: int
    scores: ScoreSettings
    search: SearchSettings
    lm: int
    lexicon: Texts
    key: bytes
    def __init__(self, result: _Optional[int] = ..., scores: _Optional[_Union[ScoreSettings, _Mapping]] = ..., search: _Optional[_Union[SearchSettings, _Mapping]] = ..., lm: _Optional[int] = ..., lexicon: _Optional[_Union[Texts, _Mapping]] = ..., key: _Optional[bytes] = ...) -> None: ...

class CreateAligner(_message.Message):
    __slots__ = ("result", "scores")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    result: int
    scores: ScoreSettings
    def __init__(self, result: _Optional[int] = ..., scores: _Optional[_Union[ScoreSettings, _Mapping]] = ...) -> None: ...

class ReadSegments(_message.Message):
    __slots__ = ("handle",)
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    handle: int
    def __init__(self, handle: _Optional[int] = ...) -> None: ...

class SegmentsChunk(_message.Message):
    __slots__ = ("data", "last")
    DATA_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    last: bool
    def __init__(self, data: _Optional[bytes] = ..., last: bool = ...) -> None: ...

class Segments(_message.Message):
    __slots__ = ("segments",)
    SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    segments: _containers.RepeatedCompositeFieldContainer[Segment]
    def __init__(self, segments: _Optional[_Iterable[_Union[Segment, _Mapping]]] = ...) -> None: ...

class Segment(_message.Message):
    __slots__ = ("text", "start_seconds", "end_seconds", "confidence", "found", "words", "alternatives", "score")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    START_SECONDS_FIELD_NUMBER: _ClassVar[int]
    END_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    FOUND_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    ALTERNATIVES_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    text: str
    start_seconds: float
    end_seconds: float
    confidence: float
    found: bool
    words: _containers.RepeatedCompositeFieldContainer[Word]
    alternatives: _containers.RepeatedCompositeFieldContainer[Segment]
    score: float
    def __init__(self, text: _Optional[str] = ..., start_seconds: _Optional[float] = ..., end_seconds: _Optional[float] = ..., confidence: _Optional[float] = ..., found: bool = ..., words: _Optional[_Iterable[_Union[Word, _Mapping]]] = ..., alternatives: _Optional[_Iterable[_Union[Segment, _Mapping]]] = ..., score: _Optional[float] = ...) -> None: ...

class Word(_message.Message):
    __slots__ = ("text", "start_seconds", "end_seconds", "confidence", "found")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    START_SECONDS_FIELD_NUMBER: _ClassVar[int]
    END_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    FOUND_FIELD_NUMBER: _ClassVar[int]
    text: str
    start_seconds: float
    end_seconds: float
    confidence: float
    found: bool
    def __init__(self, text: _Optional[str] = ..., start_seconds: _Optional[float] = ..., end_seconds: _Optional[float] = ..., confidence: _Optional[float] = ..., found: bool = ...) -> None: ...
