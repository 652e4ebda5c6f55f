"""What a live stream has decoded so far."""

import functools
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from seqwire._shared.text.segments import Segment, Word, decoded
from seqwire._shared.text_messages import decode_segment
from seqwire.v1 import text_pb2 as pb

_SHORT = 16384  # A list up to this length is simply copied, in less time than a chunk is sent.
_SPARES = 4  # Copies that are kept for reuse. A loop holds one or two as it asks for the next.


@dataclass(frozen=True)
class Transcript:
    """The greedy decoding of a stream's frames so far. Later ones only add labels.

    Attributes:
        frames: where each label begins, counted from the start of the stream.
        score: the logarithm of the best path's probability.
    """

    labels: list[int]
    frames: list[int]
    score: float
    frames_seen: int
    final: bool

    @property
    def segment(self) -> Segment | None:
        """With a decoder, its words so far. The last few may change, until it is `final`."""
        return None


@dataclass(frozen=True)
class SearchedTranscript(Transcript):
    """Its words are put together only when asked for, since that takes time for each."""

    _words: Callable[[], Segment] = field(repr=False, compare=False)

    @functools.cached_property
    def segment(self) -> Segment:
        return self._words()


def join_words(settled: list[Segment], count: int, tentative: pb.Segment) -> Segment:
    """The first `count` of a stream's settled parts, and then its tentative one."""
    text, words = "".join([part.text for part in settled[:count]]), list[Word]()
    for part in settled[:count]:
        words += part.words
    tail = decode_segment(tentative)
    best, *others = [
        decoded((text + each.text).removeprefix(" "), words + each.words, each.score)
        for each in (tail, *tail.alternatives)
    ]
    best.alternatives = others
    return best


class Growing:
    """A list that is only appended to, and is copied after every chunk.

    Whole copies would take quadratic time. So a copy that its reader has dropped, unchanged, is
    brought up to date and given out again.
    """

    def __init__(self) -> None:
        self.items: list[int] = []
        self._spares: deque[_Copy] = deque(maxlen=_SPARES)

    def copy(self) -> list[int]:
        if len(self.items) <= _SHORT:
            return self.items[:]
        for count, spare in zip(_references(self._spares), self._spares, strict=True):
            if count == _UNSHARED and not spare.changed:
                list.extend(spare, self.items[len(spare) :])
                return spare
        self._spares.append(_Copy(self.items))
        return self._spares[-1]


class _Copy(list[int]):
    """A list that notes whether it was changed. Its own copies and pickles are plain lists."""

    changed = False

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return list, (self[:],)


def _references(copies: deque[_Copy]) -> list[int]:
    return list(map(sys.getrefcount, copies))


[_UNSHARED] = _references(deque([_Copy()]))


def _noting(method: Callable[..., Any]) -> Callable[..., Any]:
    def change(self: _Copy, *args: object, **kwargs: object) -> Any:
        self.changed = True
        return method(self, *args, **kwargs)

    return change


for _name in (
    *("append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"),
    *("__delitem__", "__iadd__", "__imul__", "__setitem__"),
):
    setattr(_Copy, _name, _noting(getattr(list, _name)))
