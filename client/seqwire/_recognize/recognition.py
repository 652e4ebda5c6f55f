"""Streaming recognition with a model that the server has loaded."""

import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Self

from numpy.typing import ArrayLike

from seqwire._link import Link
from seqwire._link.link import HURRIED_SECONDS
from seqwire._link.waiting import wait_in_slices
from seqwire._recognize.carrier import join_carrier
from seqwire._recognize.stream import OPENING_ATTEMPTS, OPENING_SECONDS, Stream
from seqwire._recognize.transcript import Transcript
from seqwire.v1.recognize_pb2 import StreamSearch


class Recognition:
    """One utterance on its way through a served model. `Session.recognize` opens one.

    Iterating over it waits for each newer transcript, and ends with the final one. A broken
    connection is mended unnoticed, within the server's lease.
    """

    def __init__(self, link: Link, model: str, search: StreamSearch | None = None) -> None:
        link.check_process()
        self._link = link  # Its channel lasts as long as it does.
        self._lock = link.streams_lock
        self._changed = threading.Condition(self._lock)
        for _ in range(OPENING_ATTEMPTS):
            self._open(Stream(model, search, self._changed.notify_all))
            if not self._stream.found_no_server:
                break
        self._stream.check()

    def _open(self, stream: Stream) -> None:
        with self._lock:
            carrier = join_carrier(self._link, stream)
            self._stream, self._exchange = stream, carrier.exchange
            weakref.finalize(self, carrier.drop, stream)
            if not self._wait(lambda: stream.ended or stream.answered > 0, OPENING_SECONDS):
                why = "the stream's opening was not answered"
                self._exchange.abandon(stream, "DEADLINE_EXCEEDED", why)

    def __repr__(self) -> str:
        return f"Recognition({'ended' if self._stream.ended else 'open'})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Transcript]:
        stream, seen, final = self._stream, 1, False
        while not final:
            self._link.check_process()
            with self._lock:
                self._wait_until(lambda: stream.answered > seen)  # noqa: B023
                transcript, seen = stream.transcript(), stream.answered
            final = transcript.final
            yield transcript

    @property
    def partial(self) -> Transcript:
        """What has been decoded so far, even if the stream has failed since. It does not wait."""
        with self._lock:
            return self._stream.transcript()

    def send(self, frames: ArrayLike) -> None:
        """Queue the next frames, [frames, features], and wait only if the server is far behind."""
        self._link.check_process()
        for chunk in self._stream.chunks(frames):
            with self._lock:
                self._wait_until(self._stream.has_room)
                self._exchange.send(self._stream, chunk)

    def finish(self) -> Transcript:
        """End the utterance, and wait for all of its labels."""
        self._link.check_process()
        with self._lock:
            if not ((stream := self._stream).finishing or stream.ended):
                stream.finishing = True
                self._exchange.finish(stream)
            self._wait_until(lambda: False)
            return stream.transcript()

    def close(self) -> None:
        """Abandon the stream, unless it has finished."""
        if self._link.is_ours:
            with self._lock:
                self._exchange.abandon(self._stream, "CANCELLED", "the stream was closed")
                # The next stream may need its place on the server.
                self._wait(lambda: self._stream.released, HURRIED_SECONDS)

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        """Or until the stream has ended. Raise its failure."""
        if not condition():
            self._wait(lambda: self._stream.ended or condition())
        self._stream.check()

    def _wait(self, condition: Callable[[], bool], seconds: float | None = None) -> bool:
        return wait_in_slices(functools.partial(self._changed.wait_for, condition), seconds)
