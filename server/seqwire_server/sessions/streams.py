"""Continuous batching: the chunks that wait when a batch ends are the next batch."""

import asyncio
import functools
import itertools
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import invalid
from seqwire.v1.recognize_pb2 import ModelInfo, StreamSearch
from seqwire_server.backends.recognizer import Recognizer, Step
from seqwire_server.backends.text.live import LiveSearch
from seqwire_server.backends.text.scores import log_probabilities
from seqwire_server.objects.text import Decoder
from seqwire_server.sessions.polling import until
from seqwire_server.sessions.session import explain

# A longer chunk takes several batches, so that it does not hold up the short ones.
MAX_TURN_FRAMES = 64
MAX_BATCH_FRAMES = 16384


@dataclass(eq=False)
class Stream:
    """What has been decoded of one utterance.

    Attributes:
        slot: where the recogniser keeps its recurrent state.
        last: the best class of its last frame.
        labels, frames: those that its caller has not had yet.
        search: for its words, if they are wanted, with what that needs `kept`.
    """

    slot: int
    last: int
    frames_seen: int = 0
    score: float = 0.0
    labels: list[int] = field(default_factory=list)
    frames: list[int] = field(default_factory=list)
    search: LiveSearch | None = None
    kept: object = None


class _Decoded(asyncio.Future[None]):
    """A task that awaits this is cancelled only afterwards, so a stream is never left between two
    states."""

    __slots__ = ()

    def cancel(self, msg: object = None) -> bool:
        return False


class _Chunk(NamedTuple):
    stream: Stream
    frames: NDArray[np.float32]
    done: asyncio.Future[None]


class Batcher:
    """One model's streams. It lives on the event loop, and has one batch under way at a time.

    Args:
        on_device: runs a job on the device's thread.
    """

    def __init__(
        self,
        info: ModelInfo,
        recognizer: Recognizer,
        on_device: Callable[[Callable[[], Any]], Awaitable[Any]],
        max_batch: int,
    ) -> None:
        self.info = info
        self.batches = 0
        self._recognizer = recognizer
        self._on_device = on_device
        self._max_batch = max_batch
        self._free_slots = list(range(recognizer.blank_slate))
        self._waiting: deque[_Chunk] = deque()
        self._running: asyncio.Task[None] | None = None

    def open(self) -> Stream:
        return Stream(self._free_slots.pop(), self.info.blank)

    def close(self, stream: Stream) -> None:
        self._free_slots.append(stream.slot)
        stream.search = stream.kept = None

    async def add_search(self, stream: Stream, asked: StreamSearch) -> None:
        """Before its first frames."""
        if (decoder := Decoder.shared.get(asked.decoder_key)) is None:
            raise invalid("decoder", "unknown to this server", "one that is open", "NOT_FOUND")
        alphabet, info = decoder.settings.scores.alphabet, self.info
        if (len(alphabet.tokens), alphabet.blank) != (info.classes, info.blank):
            got = f"of {len(alphabet.tokens)} classes with the blank at {alphabet.blank}"
            raise invalid("alphabet", got, f"the model's {info.classes}, and {info.blank}")
        job = functools.partial(decoder.live, asked.hotwords[:], asked.nbest or 1)
        stream.search, stream.kept = await self._on_device(job)

    def decode(self, stream: Stream, frames: NDArray[np.float32]) -> asyncio.Future[None]:
        """Queue 1 to `MAX_TURN_FRAMES` frames. Wait for them before giving the stream more."""
        loop = asyncio.get_running_loop()
        self._waiting.append(chunk := _Chunk(stream, frames, _Decoded(loop=loop)))
        self._running = self._running or loop.create_task(self._run())
        return chunk.done

    async def _run(self) -> None:
        while batch := self._take():
            try:
                step = await self._on_device(self._job(batch))
                await until(step.pending.done)
                self._deliver(batch, *step.result())
            except Exception as error:
                failure = explain(error, "recognize")
                for chunk in batch:
                    if not chunk.done.done():
                        chunk.done.set_exception(failure)
        self._running = None

    def _take(self) -> list[_Chunk]:
        batch: list[_Chunk] = []
        room = MAX_BATCH_FRAMES
        while self._waiting and len(batch) < self._max_batch and room >= MAX_TURN_FRAMES:
            batch.append(self._waiting.popleft())
            room -= len(batch[-1].frames)
        return batch

    def _job(self, batch: list[_Chunk]) -> Callable[[], Step]:
        self.batches += 1
        streams, chunks, _ = zip(*batch, strict=True)
        slate = self._recognizer.blank_slate
        before = [stream.slot if stream.frames_seen else slate for stream in streams]
        after = [stream.slot for stream in streams]
        searches = [stream.search for stream in streams]

        def job() -> Step:
            step = self._recognizer.step(list(chunks), before, after)
            if any(searches):
                self._search(step, searches, np.array([len(chunk) for chunk in chunks]))
            return step

        return job

    def _search(
        self, step: Step, searches: list[LiveSearch | None], lengths: NDArray[np.int64]
    ) -> None:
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
        self, batch: list[_Chunk], best: NDArray[np.float64], scores: NDArray[np.float64]
    ) -> None:
        """Collapse the best path: a label begins where the class changes, and not to the blank."""
        bounds = [0, *itertools.accumulate(len(chunk.frames) for chunk in batch)]
        starts, classes = np.array(bounds[:-1]), best.astype(np.int64)
        previous = np.roll(classes, 1)
        previous[starts] = [chunk.stream.last for chunk in batch]
        begins = np.flatnonzero((classes != previous) & (classes != self.info.blank))
        owners = starts.searchsorted(begins, "right") - 1
        seen = np.array([chunk.stream.frames_seen for chunk in batch])
        labels, frames = classes[begins].tolist(), (begins + (seen - starts)[owners]).tolist()
        cuts = itertools.pairwise(begins.searchsorted(bounds).tolist())
        totals, lasts = np.add.reduceat(scores, starts), classes[np.subtract(bounds[1:], 1)]

        for (stream, given, done), (first, end), total, last in zip(
            batch, cuts, totals.tolist(), lasts.tolist(), strict=True
        ):
            if total != total:
                got = f"too large from frame {stream.frames_seen} on: the scores are not finite"
                done.set_exception(invalid("features", got, "values that the model can take"))
                continue
            if first < end:
                stream.labels += labels[first:end]
                stream.frames += frames[first:end]
            stream.frames_seen += len(given)
            stream.score += total
            stream.last = last
            done.set_result(None)
