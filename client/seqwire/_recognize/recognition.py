"""Streaming recognition with a model that the server has loaded."""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any, Self

import grpc
from numpy.typing import ArrayLike

from seqwire._link import Link
from seqwire._link.link import HURRIED_SECONDS
from seqwire._link.waiting import wait_in_slices
from seqwire._recognize.exchange import METHOD, OPENING_ATTEMPTS, OPENING_SECONDS, Exchange
from seqwire._recognize.transcript import Transcript
from seqwire.v1.recognize_pb2 import RecognizeResponse, StreamSearch


class Recognition:
    """One utterance on its way through a served model. `Session.recognize` opens one.

    Iterating over it waits for each newer transcript, and ends with the final one. A broken
    connection is mended unnoticed, within the server's lease.
    """

    def __init__(self, link: Link, model: str, search: StreamSearch | None = None) -> None:
        self._link = link  # Its channel lasts as long as it does.
        for _ in range(OPENING_ATTEMPTS):
            self._open(Exchange(model, link.address, search))
            if not self._exchange.found_no_server:
                break
        self._exchange.check()

    def _open(self, exchange: Exchange) -> None:
        carrier = self._carrier = _Carrier(self._link, exchange)
        self._exchange, self._changed = exchange, carrier.changed
        weakref.finalize(self, exchange.abandon, "CANCELLED", "the stream was dropped")
        carrier.start()
        with self._changed:
            if not self._wait(lambda: exchange.answered > 0, OPENING_SECONDS):
                exchange.abandon("DEADLINE_EXCEEDED", "the stream's opening was not answered")

    def __repr__(self) -> str:
        return f"Recognition({'ended' if self._exchange.ended else 'open'})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Transcript]:
        seen, final = 1, False
        while not final:
            with self._when(functools.partial(self._has_more_than, seen)):
                transcript, seen = self._exchange.transcript(), self._exchange.answered
            final = transcript.final
            yield transcript

    @property
    def partial(self) -> Transcript:
        """What has been decoded so far, even if the stream has failed since. It does not wait."""
        with self._changed:
            return self._exchange.transcript()

    def send(self, frames: ArrayLike) -> None:
        """Queue the next frames, [frames, features], and wait only if the server is far behind."""
        for request in self._exchange.requests(frames):
            with self._when(lambda: self._exchange.has_room):
                self._exchange.send(request)

    def finish(self) -> Transcript:
        """End the utterance, and wait for all of its labels."""
        with self._when(lambda: self._exchange.has_room):
            self._exchange.finish()
        with self._when(lambda: False):
            return self._exchange.transcript()

    def close(self) -> None:
        """Abandon the stream, unless it has finished."""
        if self._link.is_ours:
            self._carrier.abandon("the stream was closed")
            if self._exchange.has_failed:  # The next stream may need its place on the server.
                self._carrier.join(HURRIED_SECONDS)

    def _has_more_than(self, seen: int) -> bool:
        return self._exchange.answered > seen

    @contextlib.contextmanager
    def _when(self, condition: Callable[[], bool]) -> Iterator[None]:
        """Hold the lock once the condition is true or the stream has ended. Raise its failure."""
        self._link.check_process()
        with self._changed:
            self._wait(condition)
            self._exchange.check()
            yield

    def _wait(self, condition: Callable[[], bool], seconds: float | None = None) -> bool:
        wait = functools.partial(
            self._changed.wait_for, lambda: self._exchange.ended or condition()
        )
        return wait_in_slices(wait, seconds)


class _Carrier(threading.Thread):
    """Makes a stream's calls, one after another. It refers to neither the link nor the
    `Recognition`, so that dropping those ends the stream."""

    def __init__(self, link: Link, exchange: Exchange) -> None:
        super().__init__(name="seqwire-stream", daemon=True)
        self.changed = threading.Condition()
        self._exchange, self._metadata = exchange, link.endpoint.call_metadata()
        self._method: Any = link.channel().stream_stream(METHOD, None, RecognizeResponse.FromString)
        link.streams.add(self)

    def abandon(self, why: str) -> None:
        with self.changed:
            self._exchange.abandon("CANCELLED", why)
            self.changed.notify_all()

    def run(self) -> None:
        while True:
            status = self._call()
            with self.changed:
                pause = self._exchange.end_call(*status)
                self.changed.notify_all()
                if pause is None:
                    return
                self.changed.wait_for(lambda: self._exchange.ended, pause)

    def _call(self) -> tuple[str, str | None]:
        requests: SimpleQueue[bytes | None] = SimpleQueue()
        try:
            call = self._method(iter(requests.get, None), metadata=self._metadata)
        except ValueError:  # The channel is closed.
            return "ABORTED", "the session has ended"
        with self.changed:
            self._exchange.begin_call(requests.put, call.cancel)
        with contextlib.suppress(grpc.RpcError):
            for response in call:
                with self.changed:
                    self._exchange.receive(response)
                    self.changed.notify_all()
        return call.code().name, call.details()
