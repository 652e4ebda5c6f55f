"""One caller's recording, as overlapping windows."""

import asyncio
import math
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import invalid
from seqwire._shared.text.segments import Segment
from seqwire._shared.wire import MAX_MESSAGE_BYTES, UPLOAD_WINDOW_BYTES
from seqwire_server.objects.memory import Account
from seqwire_server.sessions.transcription.batches import MAX_ROWS, Frames, Window
from seqwire_server.sessions.transcription.readers import Reader
from seqwire_server.sessions.transcription.seams import find_seam
from seqwire_server.sessions.transcription.transcriber import BATCHES_AHEAD, Transcriber

UNCOUNTED_BYTES = 2 << 20  # Of input. Counting takes a turn, which a short clip is spared.


class Recording:
    """Give it bytes with `add`, and call `take` for as long as it `is_due`. Then it holds only a
    few windows, however long it is.

    Args:
        memory: what its input counts against.

    Attributes:
        frames: those that its reader has had.
    """

    def __init__(self, model: Transcriber, dtype: str, reader: Reader, memory: Account) -> None:
        self._memory, self._charges, self._counted_bytes = memory, list[object](), 0
        self._model, self._reader, self._dtype = model, reader, np.dtype(dtype).newbyteorder("<")
        self._unit_bytes = self._dtype.itemsize * (model.scorer.width or 1)
        self._buffer = bytearray()
        self._start = 0  # The buffer's place in the recording.
        self._windows: deque[asyncio.Future[Frames]] = deque()
        self._overlap: Frames | None = None  # The last window's frames that the next has too.
        self._has_ended = self.is_done = False
        self.frames = 0

    async def add(self, data: bytes | memoryview, is_last: bool) -> None:
        scorer, unit = self._model.scorer, self._unit_bytes
        await self._make_room(len(self._buffer) + len(data), is_last)
        rest: bytes | memoryview | bytearray = data
        if self._buffer or not is_last or len(data) > scorer.window * unit:
            self._buffer += data
            rest = self._buffer
        while len(rest) >= (scorer.window + 1) * unit:
            if not scorer.stride:
                raise invalid("the utterance", "too long", f"at most {scorer.window:,} frames")
            self._submit(self._buffer[: scorer.window * unit], is_whole=False)
            del self._buffer[: scorer.stride * unit]
            self._start += scorer.stride
        if is_last:
            if extra := len(rest) % unit:
                raise invalid("samples", f"left with {extra} bytes", f"a multiple of {unit} in all")
            if len(rest) >= scorer.shortest * unit:
                self._submit(rest, is_whole=not self._start)
            self._has_ended = True

    @property
    def is_due(self) -> bool:
        """While few windows wait, one recording may fill batches by itself."""
        if self._has_ended or not self._windows:
            return self._has_ended and not self.is_done
        queue = self._model.queue
        ahead = queue.rows(self._model.scorer.window) if queue.count < MAX_ROWS else 0
        return self._windows[0].done() or len(self._windows) > BATCHES_AHEAD * ahead

    async def take(self) -> list[Segment]:
        """Wait for the oldest window, and return the segments that it completes."""
        frames = await self._windows.popleft() if self._windows else None
        self.is_done = self._has_ended and not self._windows
        parts = [part for part in self._join(frames) if len(part.path)] if frames else []
        self.frames += sum(len(part.path) for part in parts)
        return await self._reader.read(parts, self.is_done)

    def close(self) -> None:
        self._reader.close()
        self._charges.clear()
        for window in self._windows:
            if not window.cancel():
                window.exception()  # Or asyncio would log it.

    async def _make_room(self, size_bytes: int, is_last: bool) -> None:
        """From its first full window on, the rest waits for the model, in gRPC's buffers."""
        scorer = self._model.scorer
        window_bytes = scorer.window * self._unit_bytes
        if scorer.stride and size_bytes > window_bytes and not is_last:
            size_bytes = 2 * window_bytes + MAX_MESSAGE_BYTES + UPLOAD_WINDOW_BYTES
        if (more := size_bytes - self._counted_bytes) > UNCOUNTED_BYTES:
            self._charges.append(await self._model.on_device(lambda: self._hold(more)))
            self._counted_bytes = size_bytes

    def _hold(self, size_bytes: int) -> object:
        self._memory.require_on_host(size_bytes)
        return self._memory.charge(size_bytes)

    def _join(self, frames: Frames) -> list[Frames]:
        scorer, overlap = self._model.scorer, self._overlap
        if overlap is None and self.is_done:
            return [frames]
        stride = scorer.stride // scorer.frame_length
        self._overlap, stop = frames.part(stride, None), None if self.is_done else stride
        if overlap is None:
            return [frames.part(0, stop)]
        seam = find_seam(overlap.path, frames.path, scorer.scores.alphabet.blank)
        return [overlap.part(0, seam), frames.part(seam, stop)]

    def _submit(self, data: bytes | memoryview | bytearray, is_whole: bool) -> None:
        samples = np.frombuffer(data, self._dtype)
        if self._dtype.kind == "f":
            self._check_finite(samples)
        if width := self._model.scorer.width:
            samples = samples.reshape(-1, width)
        done, wants_scores = asyncio.get_running_loop().create_future(), self._reader.wants_scores
        self._windows.append(done)
        self._model.submit(Window(samples, wants_scores, is_whole and not wants_scores, done))

    def _check_finite(self, values: NDArray[Any]) -> None:
        if not (math.isfinite(values.min()) and math.isfinite(values.max())):
            at, width = int(np.isfinite(values).argmin()), self._model.scorer.width
            where = (
                f"features[{at // width}][{at % width}]" if width else f"sample {self._start + at}"
            )
            raise invalid(where, values[at], "a finite number")
