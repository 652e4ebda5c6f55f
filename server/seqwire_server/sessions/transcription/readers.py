"""What makes segments of a recording's frames, which come a few seconds at a time."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable

from seqwire._shared.text.segments import Segment, Word, decoded
from seqwire_server.backends import Array
from seqwire_server.backends.text.alignment import align
from seqwire_server.backends.text.live import LiveSearch
from seqwire_server.backends.text.scores import log_probabilities
from seqwire_server.objects.memory import Account
from seqwire_server.objects.text import Decoder
from seqwire_server.objects.texts import STRING_BYTES
from seqwire_server.sessions.transcription.batches import Frames
from seqwire_server.sessions.transcription.transcriber import Transcriber

# A segment ends at a pause this long. The pause that it takes shrinks to none at MAX_SECONDS.
PAUSE_SECONDS = 1.0
MAX_SECONDS = 30.0


class Reader(ABC):
    wants_scores = True

    async def begin(self) -> None:  # noqa: B027
        """Before the first frames."""

    @abstractmethod
    async def read(self, parts: list[Frames], is_last: bool) -> list[Segment]:
        """Take the next frames, and return the segments that are complete. No part is empty."""

    def close(self) -> None:  # noqa: B027
        """Free its memory now, since a failure's traceback may keep the reader."""


class Greedy(Reader):
    wants_scores = False

    def __init__(self, model: Transcriber) -> None:
        self._model, self._segments = model, _Segmenter()
        self._search: LiveSearch | None = None

    async def read(self, parts: list[Frames], is_last: bool) -> list[Segment]:
        if parts and (whole := parts[0].text):
            return self._segments.add([whole], is_last)
        if self._search is None:
            self._search = LiveSearch(self._model.decoder.decoder, self._model.no_hotwords, 1)
        for part in parts:
            self._search.follow(part.path, part.logs)
        return self._segments.add(_texts(self._search, is_last), is_last)


class Searching(Reader):
    _search: LiveSearch

    def __init__(self, model: Transcriber, decoder: Decoder, hotwords: list[str]) -> None:
        self._model, self._segments, self._kept = model, _Segmenter(), list[object]()
        self._start = functools.partial(decoder.live, hotwords, 1)
        model.searching += 1

    async def begin(self) -> None:
        self._search, kept = await self._model.on_device(self._start)
        self._kept.append(kept)

    def close(self) -> None:
        del self._start, self._kept
        self._model.searching -= 1
        if not self._model.searching:
            self._model.on_device(self._model.decoder.forget_hotwords)

    async def read(self, parts: list[Frames], is_last: bool) -> list[Segment]:
        if parts:
            await self._model.searches.advance(self._search, [part.scores for part in parts])
        return self._segments.add(_texts(self._search, is_last), is_last)


class Aligning(Reader):
    """It keeps the transcript, and all scores until the last have come."""

    def __init__(self, model: Transcriber, memory: Account) -> None:
        self._model, self._memory = model, memory
        self._lines: list[str] = []
        self._logs: list[Array] = []
        self._charges: list[object] = []

    async def add_lines(self, lines: list[str]) -> None:
        size_bytes = sum(STRING_BYTES + 4 * len(each) for each in lines)
        # On the device's thread, since making room may release graphs.
        self._charges.append(await self._model.on_device(lambda: self._memory.hold(size_bytes)))
        self._lines += lines

    async def read(self, parts: list[Frames], is_last: bool) -> list[Segment]:
        def job() -> list[Segment]:
            for part in parts:
                self._charges.append(self._memory.hold(part.scores.nbytes))
                self._logs.append(log_probabilities(self._model.backend, "logits", part.scores))
            return self._align() if is_last else []

        segments: list[Segment] = await self._model.on_device(job)
        return segments

    def close(self) -> None:
        for held in self._lines, self._logs, self._charges:
            self._model.on_device(held.clear)  # There, since a job of its own may be running.

    def _align(self) -> list[Segment]:
        if not self._logs:
            return [_unspoken(line) for line in self._lines]
        backend, scores, scratch = self._model.backend, self._model.scorer.scores, list[object]()

        def require(size_bytes: int) -> None:
            """Each amount is held until the next, since others allocate while this is paused."""
            scratch.clear()
            scratch.append(self._memory.hold(size_bytes))

        self._charges.append(scratch)
        require(sum(each.nbytes for each in self._logs))
        logs, self._logs = backend.xp.concatenate(self._logs), []
        return list(
            align(backend, scores.alphabet, logs, self._lines, scores.frame_seconds, require)
        )


def _unspoken(line: str) -> Segment:
    words = [Word(text, None, None, 0.0, False) for text in line.split()]
    return Segment(line, None, None, 0.0, False, words)


def _texts(search: LiveSearch, is_last: bool) -> list[Segment]:
    return [search.take_settled(), search.final()] if is_last else [search.take_settled()]


class _Segmenter:
    def __init__(self) -> None:
        self._words: list[Word] = []
        self._spellings: list[str] = []  # Each with the space before it, if any.
        self._start = self._end = 0.0

    def add(self, texts: Iterable[Segment], is_last: bool) -> list[Segment]:
        """Each text begins with the space that parts it from the one before, if any."""
        segments = []
        for each in texts:
            text, at = each.text, 0
            for word in each.words:
                start = word.start or 0.0
                enough = PAUSE_SECONDS * (1 - (start - self._start) / MAX_SECONDS)
                if self._words and start - self._end >= enough:
                    segments.append(self._close())
                if not self._words:
                    self._start = start
                stop = text.index(word.text, at) + len(word.text)
                self._words.append(word)
                self._spellings.append(text[at:stop])
                self._end, at = word.end or 0.0, stop
        if is_last and self._words:
            segments.append(self._close())
        return segments

    def _close(self) -> Segment:
        segment = decoded("".join(self._spellings).lstrip(" "), self._words, None)
        self._words, self._spellings = [], []
        return segment
