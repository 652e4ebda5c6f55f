"""Continuous batching: the chunks that wait when a batch ends are the next batch."""

import asyncio
import functools
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import invalid
from seqwire.errors import SeqwireError
from seqwire.v1.recognize_pb2 import ModelInfo, StreamSearch
from seqwire_server.backends.recognizer import MAX_BATCH_FRAMES, MAX_TURN_FRAMES, Recognizer, Step
from seqwire_server.backends.text.live import LiveSearch
from seqwire_server.backends.text.scores import log_probabilities
from seqwire_server.objects.text import Decoder
from seqwire_server.sessions.person import present_person
from seqwire_server.sessions.polling import until
from seqwire_server.sessions.scheduler import Payers
from seqwire_server.sessions.session import explain

Integers = NDArray[np.int64]
LiveOnDevice = Callable[[Callable[[], Any], Payers], Awaitable[Any]]


class Listener(Protocol):
    def decoded(self, stream: "Stream", labels: list[int], frames: list[int]) -> None:
        """The stream's oldest chunk is done, and those labels begin in it, at those frames."""

    def failed(self, stream: "Stream", error: SeqwireError) -> None:
        """None of its chunks will be decoded."""


class Stream:
    """One utterance in a model.

    Attributes:
        number: the listener's name for it.
        slot: where the recogniser keeps its state.
        chunks: those that are not done, as the bytes of their frames.
        frames_given, frames_seen: those that were fed, and those that are decoded.
        frames_answered: for the listener to count.
        search: for its words, if they are wanted, with what that needs `kept`.
    """

    def __init__(self, model: "Batcher", slot: int, listener: Listener, number: int) -> None:
        self.model, self.slot, self.listener, self.number = model, slot, listener, number
        self.chunks: deque[memoryview] = deque()
        self.frames_given = self.frames_seen = self.frames_answered = 0
        self.person = present_person.get()
        self.score = 0.0
        self.search: LiveSearch | None = None
        self.kept: object = None
        self._last = model.info.blank  # The best class of its last frame.
        self._earlier: tuple[list[int], list[int]] | None = None  # Of a long chunk's first turns.


class _Batch(NamedTuple):
    streams: list[Stream]
    pieces: list[memoryview]
    lengths: Integers


class Batcher:
    """One model's streams. It lives on the event loop, and has one batch under way at a time.

    Args:
        on_device: runs a job on the device's thread, for those callers.
    """

    def __init__(
        self,
        info: ModelInfo,
        recognizer: Recognizer,
        on_device: LiveOnDevice,
        max_batch: int,
    ) -> None:
        self.info, self.width = info, info.input_size
        self.batches = 0
        self._recognizer = recognizer
        self._on_device = on_device
        self._max_batch = max_batch
        self._frame_bytes = 4 * self.width
        self._turn_bytes = MAX_TURN_FRAMES * self._frame_bytes
        self._free_slots = list(range(recognizer.blank_slate))
        self._waiting: deque[Stream] = deque()  # Those with chunks, but not in the batch.
        self._running: asyncio.Task[None] | None = None

    @property
    def replays(self) -> int:
        return self._recognizer.graphs.replays

    def open(self, listener: Listener, number: int = 0) -> Stream:
        return Stream(self, self._free_slots.pop(), listener, number)

    def close(self, stream: Stream) -> None:
        """Its listener hears no more of it."""
        self._free_slots.append(stream.slot)
        stream.chunks.clear()
        stream.search = stream.kept = None

    async def add_search(self, stream: Stream, asked: StreamSearch) -> None:
        """Before its first frames."""
        decoder = Decoder.find(asked.decoder_key, self.info.classes, self.info.blank)
        job = functools.partial(decoder.live, asked.hotwords[:], asked.nbest or 1)
        stream.search, stream.kept = await self._on_device(job, _callers([stream]))

    def feed(self, stream: Stream, chunk: memoryview) -> None:
        """Queue the bytes of one or more frames of finite float32."""
        if not stream.chunks:
            self._waiting.append(stream)
        stream.chunks.append(chunk)
        stream.frames_given += len(chunk) // self._frame_bytes
        if self._running is None:
            self._running = asyncio.create_task(self._run())

    async def _run(self) -> None:
        while (batch := self._take()).streams:
            try:
                step = await self._on_device(self._job(batch), _callers(batch.streams))
                await until(step.pending.done)
                self._deliver(batch, *step.result())
            except Exception as error:
                failure = explain(error, "recognize")
                for stream in batch.streams:
                    _fail(stream, failure)
        self._running = None

    def _take(self) -> _Batch:
        """A turn of the oldest chunk of each stream in line, while there is room."""
        streams, pieces = list[Stream](), list[memoryview]()
        waiting, turn, room = self._waiting, self._turn_bytes, MAX_BATCH_FRAMES * self._frame_bytes
        while waiting and len(streams) < self._max_batch and room >= turn:
            if (stream := waiting.popleft()).chunks:  # Or else it was closed.
                streams.append(stream)
                pieces.append(piece := stream.chunks[0][:turn])
                room -= len(piece)
        sizes = np.fromiter(map(len, pieces), np.int64, len(pieces))
        return _Batch(streams, pieces, sizes // self._frame_bytes)

    def _job(self, batch: _Batch) -> Callable[[], Step]:
        self.batches += 1
        slate = self._recognizer.blank_slate
        before = [stream.slot if stream.frames_seen else slate for stream in batch.streams]
        after = [stream.slot for stream in batch.streams]
        searches = [stream.search for stream in batch.streams]

        def job() -> Step:
            x = np.frombuffer(b"".join(batch.pieces), "<f4").reshape(-1, self.width)
            step = self._recognizer.step(x, batch.lengths, before, after)
            if any(searches):
                self._search(step, searches, batch.lengths)
            return step

        return job

    def _search(self, step: Step, searches: list[LiveSearch | None], lengths: Integers) -> None:
        """Streams with the same options are searched together."""
        backend, rows = self._recognizer.backend, np.split(step.order.argsort(), lengths.cumsum())
        groups: dict[tuple[int, int], dict[int, LiveSearch]] = {}
        for n, search in enumerate(searches):
            if search:  # Each decoder has hot words of its own, even if none.
                groups.setdefault((id(search.hotwords), search.nbest), {})[n] = search
        for group in groups.values():
            x = step.scores.take(backend.from_host(np.concatenate([rows[n] for n in group])), 0)
            logs = log_probabilities(backend, "logits", x)
            LiveSearch.advance([*group.values()], logs, lengths[[*group]])

    def _deliver(
        self, batch: _Batch, best: NDArray[np.float64], scores: NDArray[np.float64]
    ) -> None:
        """Collapse the best path: a label begins where the class changes, and not to the blank."""
        ends, classes = batch.lengths.cumsum(), best.astype(np.int64)
        starts, previous = ends - batch.lengths, np.empty_like(classes)
        previous[1:], previous[starts] = classes[:-1], [each._last for each in batch.streams]
        begins = np.flatnonzero((classes != previous) & (classes != self.info.blank))
        offsets = np.array([each.frames_seen for each in batch.streams]) - starts
        labels = classes[begins].tolist()
        frames = (begins + offsets[ends.searchsorted(begins, "right")]).tolist()
        cuts = begins.searchsorted(starts), begins.searchsorted(ends)
        columns = batch.lengths, np.add.reduceat(scores, starts), classes[ends - 1], *cuts

        for stream, length, total, last, first, end in zip(
            batch.streams, *(column.tolist() for column in columns), strict=True
        ):
            if not (chunks := stream.chunks):
                continue
            if total != total:
                got = f"too large from frame {stream.frames_seen} on: the scores are not finite"
                _fail(stream, invalid("features", got, "values that the model can take"))
                continue
            stream.frames_seen += length
            stream.score += total
            stream._last = last
            found = labels[first:end], frames[first:end]
            if earlier := stream._earlier:
                earlier[0].extend(found[0])
                earlier[1].extend(found[1])
                found, stream._earlier = earlier, None
            if len(chunks[0]) > self._turn_bytes:
                chunks[0], stream._earlier = chunks[0][self._turn_bytes :], found
                self._waiting.append(stream)
                continue
            chunks.popleft()
            if chunks:
                self._waiting.append(stream)
            stream.listener.decoded(stream, *found)


def _callers(streams: list[Stream]) -> Payers:
    """Either all streams have one, or none has."""
    return Counter(filter(None, [each.person for each in streams])) if streams[0].person else {}


def _fail(stream: Stream, error: SeqwireError) -> None:
    if stream.chunks:
        stream.chunks.clear()
        stream.listener.failed(stream, error)
