"""One model's batches. It lives on the event loop, and gives jobs to the device's thread."""

import asyncio
import contextlib
import functools
import logging
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import invalid
from seqwire._shared.settings.text import DecoderSettings, SearchSettings
from seqwire._shared.slices import pause
from seqwire._shared.text.ngrams import Ngrams
from seqwire._shared.text.segments import Segment
from seqwire.errors import OutOfMemoryError
from seqwire.v1.recognize_pb2 import ModelInfo
from seqwire_server.backends import Array, Pending
from seqwire_server.backends.text.scores import best_path
from seqwire_server.objects.scope import Scope
from seqwire_server.objects.text import Decoder, LanguageModel
from seqwire_server.sessions.polling import until
from seqwire_server.sessions.session import explain
from seqwire_server.sessions.transcription.batches import Frames, Queue, Window
from seqwire_server.sessions.transcription.scorers import INT16_STEP, Scorer, Steps
from seqwire_server.sessions.transcription.searches import OnDevice, Searches

log = logging.getLogger(__name__)

BATCH_SECONDS = {"cuda": 320, "cpu": 30}  # A CPU gains nothing from more.
BATCHES_AHEAD = 2  # So that one is uploaded and queued while the device runs the other.
SILENT_LOGIT = -100.0  # Of all but the blank, in a window of zeros.


class _Launched(NamedTuple):
    scores: Array
    frames: NDArray[np.int64]
    best: Pending


class Transcriber:
    """Make it on the device's thread.

    Attributes:
        decoder: with the model's language model, if it has one.
        searching: the recordings that have a beam search.
    """

    def __init__(
        self,
        info: ModelInfo,
        scope: Scope,
        scorer: Scorer,
        ngrams: Ngrams | None,
        on_device: OnDevice,
        max_batch: int,
    ) -> None:
        self.info, self.scorer = info, scorer
        self.backend, self.on_device = scope.backend, on_device
        search = SearchSettings()
        if ngrams:
            search.choose_unit(scorer.scores.alphabet, ngrams.words)
        lm = LanguageModel(scope, ngrams) if ngrams else None
        self.decoder = Decoder(scope, DecoderSettings(scorer.scores, search), lm, None)
        self.no_hotwords = self.decoder.decoder.hotwords([])
        self.has_lm = lm is not None
        self.searches = Searches(scope.backend, on_device)
        self.queue = Queue(scorer, BATCH_SECONDS[scope.backend.name], max_batch)
        self.batches = self.searching = 0
        self._staging = np.empty(0, np.uint8)  # New pages would cost more than the copy to them.
        self._room = asyncio.Semaphore(BATCHES_AHEAD)
        self._launching: asyncio.Task[None] | None = None
        self._finishing: set[asyncio.Task[None]] = set()

    def warm_up(self) -> None:
        """Compile most kernels, and check the model's scores, before any caller waits."""
        scorer, classes = self.scorer, len(self.scorer.scores.alphabet.tokens)
        length = scorer.padded(max(scorer.per_second, scorer.shortest))
        samples = np.zeros((length, scorer.width) if scorer.width else length, np.float32)
        launched = _complete(self._launch([samples], length))
        if (found := launched.scores.shape[2]) != classes:
            raise invalid("the alphabet", f"of {classes} classes", f"the model's {found}")

    def submit(self, window: Window) -> None:
        """Cancelling its future spares the work, unless others in its batch want it."""
        self.queue.put(window)
        self._launching = self._launching or asyncio.create_task(self._launch_all())

    async def _launch_all(self) -> None:
        while self.queue.count:
            await self._room.acquire()
            batch, length = self.queue.take()
            launched = None
            try:
                steps = self._launch([window.samples for window in batch], length)
                launched = await self.on_device(
                    functools.partial(_complete, steps),
                    Counter(window.person for window in batch if window.person),
                    functools.partial(_is_wanted, batch),
                )
            except Exception as error:
                if isinstance(error, OutOfMemoryError | MemoryError) and len(batch) > 1:
                    about = {"model": self.info.name, "windows": len(batch)}
                    log.warning("a batch did not fit in memory, and is split", extra=about)
                    self.queue.put_back(batch, length)
                else:
                    _fail(batch, error)
            if launched is None:
                self._room.release()
                continue
            self.batches += 1
            self._finishing.add(task := asyncio.create_task(self._finish(batch, launched)))
            task.add_done_callback(self._finishing.discard)
        self._launching = None

    def _launch(self, rows: list[NDArray[Any]], length: int) -> Steps[_Launched]:
        backend, scorer = self.backend, self.scorer
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        scores = yield from scorer.run(self._upload(rows, length), lengths)
        for n, row in enumerate(rows if scorer.sample_rate else ()):
            if not (row[len(row) // 2] or row[::256].any() or row.any()):
                scores[n] = SILENT_LOGIT
                scores[n, :, scorer.scores.alphabet.blank] = 0
        best = backend.empty((2, *scores.shape[:2], 1), "float32")
        best_path(backend.primitives, best, scores)
        return _Launched(scores, scorer.frames(lengths), backend.download(best, 0, best.nbytes))

    def _upload(self, rows: list[NDArray[Any]], length: int) -> Array:
        """A zero-padded batch: int16 if all rows are, and otherwise float32."""
        is_short = all(row.itemsize == 2 for row in rows)
        shape, dtype = (len(rows), length, *rows[0].shape[1:]), "int16" if is_short else "float32"
        x = self.backend.xp.empty(shape, dtype)
        if len(self._staging) < x.nbytes:
            self._staging = np.empty(x.nbytes, np.uint8)
        data = self._staging[: x.nbytes]
        for target, row in zip(data.view(dtype).reshape(shape), rows, strict=True):
            target[: len(row)] = row if row.itemsize == x.itemsize else row * INT16_STEP
            target[len(row) :] = 0
        self.backend.write(x, 0, data.data)
        return x

    async def _finish(self, batch: list[Window], launched: _Launched) -> None:
        try:
            try:
                await until(launched.best.done)
            finally:
                self._room.release()
            self._deliver(batch, launched)
        except Exception as error:
            _fail(batch, error)

    def _deliver(self, batch: list[Window], launched: _Launched) -> None:
        best, logs = np.frombuffer(launched.best.result(), np.float32).reshape(2, len(batch), -1)
        counts = launched.frames
        is_real = np.arange(best.shape[1]) < counts[:, None]
        is_sound: Any = (np.isfinite(logs) | ~is_real).all(1)
        is_real &= is_sound[:, None]
        paths, logs = np.where(is_real, best, 0).astype(np.int32), logs.copy()

        # The words of all whole recordings are spelled at once.
        wanted = is_sound & [window.wants_text for window in batch]
        texts: dict[int, Segment] = {}
        if wanted.any():
            chosen, seconds = is_real & wanted[:, None], self.scorer.scores.frame_seconds
            speller = self.decoder.decoder.speller
            spelled = speller.read(paths[chosen], logs[chosen], counts[wanted], seconds)
            for n, first, end in zip(
                np.flatnonzero(wanted).tolist(), spelled.bounds, spelled.bounds[1:], strict=False
            ):
                texts[n] = Segment(spelled.text(first, end), None, None)
                texts[n].words = spelled.words[first:end]

        for n, (window, count) in enumerate(zip(batch, counts.tolist(), strict=True)):
            if window.done.done():
                continue
            if is_sound[n]:
                scores = launched.scores[n, :count] if window.wants_scores else None
                frames = Frames(paths[n, :count], logs[n, :count], scores, texts.get(n))
                window.done.set_result(frames)
            else:
                got = "such that the model's scores are not finite"
                expected = "smaller values, or a model that is served in float32"
                window.done.set_exception(invalid("the recording", got, expected))


def _complete(steps: Steps[_Launched]) -> _Launched:
    with contextlib.closing(steps):
        try:
            while True:
                next(steps)
                pause()
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]


def _is_wanted(batch: list[Window]) -> bool:
    return not all(window.done.done() for window in batch)


def _fail(batch: list[Window], error: Exception) -> None:
    failure = explain(error, "transcribe")
    for window in batch:
        if not window.done.done():
            window.done.set_exception(failure.with_traceback(None))
