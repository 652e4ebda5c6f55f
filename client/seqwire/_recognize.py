"""Streaming recognition with a model that the server has loaded."""

import contextlib
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Self

import grpc
from numpy.typing import ArrayLike

from seqwire import errors
from seqwire._host import HostArray
from seqwire._link import Link
from seqwire._rules.checks import invalid, operation
from seqwire._wire import MAX_CHUNK_FRAMES, SERVICE
from seqwire.v1.recognize_pb2 import RecognizeRequest, RecognizeResponse

METHOD = f"/{SERVICE}/Recognize"
MAX_UNANSWERED = 16  # Chunks. A caller who is further ahead of the server waits.
OPENING_SECONDS = 30.0
OPENING_ATTEMPTS = 16  # Behind a proxy, each may reach another server.
_CHUNK_BYTES = 1 << 20

_ERRORS: dict[str, type[errors.SeqwireError]] = {
    "INVALID_ARGUMENT": errors.InvalidArgumentError,
    "NOT_FOUND": errors.InvalidArgumentError,
    "UNIMPLEMENTED": errors.UnsupportedError,
    "UNAUTHENTICATED": errors.AuthenticationError,
    "PERMISSION_DENIED": errors.AuthenticationError,
    "INTERNAL": errors.SeqwireError,
}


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


class Exchange:
    """A stream's requests and responses, whoever carries them."""

    def __init__(self, model: object) -> None:
        if not isinstance(model, str):
            raise invalid("model", repr(model), "a name from info().models")
        self.opening = RecognizeRequest(model=model).SerializeToString()
        self.sent, self.answered = 1, 0
        self.finishing = False
        self._error: errors.SeqwireError | None = None
        self._labels: list[int] = []
        self._frames: list[int] = []
        self._last = RecognizeResponse()

    @property
    def ended(self) -> bool:
        return self._error is not None or self._last.final

    @property
    def has_room(self) -> bool:
        return self.ended or self.sent - self.answered < MAX_UNANSWERED

    def transcript(self) -> Transcript:
        last = self._last
        return Transcript(
            self._labels[:], self._frames[:], last.score, last.frames_seen, last.final
        )

    @property
    def found_no_server(self) -> bool:
        return not self.answered and self._error is not None and self._error.code == "UNAVAILABLE"

    def check(self) -> None:
        if self._error is not None:
            raise self._error

    @operation("recognize")
    def requests(self, frames: ArrayLike) -> list[bytes]:
        self.check()
        if self.finishing:
            raise invalid("stream", "finished", "an open one", "FAILED_PRECONDITION")
        array = HostArray("frames", frames, "float32")
        if array.shape == (0,) or (len(array.shape) == 2 and not array.shape[0]):
            return []
        if len(array.shape) != 2 or not array.shape[1]:
            raise invalid("frames.shape", array.shape, "(frames, features)")
        width, data = array.shape[1], array.bytes
        step = min(max(_CHUNK_BYTES // (4 * width), 1), MAX_CHUNK_FRAMES) * 4 * width
        return [
            RecognizeRequest(
                width=width, features=data[at : at + step].tobytes()
            ).SerializeToString()
            for at in range(0, len(data), step)
        ]

    def receive(self, response: RecognizeResponse) -> None:
        self._labels += response.labels
        self._frames += response.frames
        self._last = response
        self.answered += 1

    def end(self, code: str, details: str | None) -> None:
        """The call is over, with that status."""
        if not self.ended:
            lost = errors.SessionLostError if self.answered else errors.UnavailableError
            message = details or "the stream ended early"
            code = "ABORTED" if code == "OK" else code
            self._error = _ERRORS.get(code, lost)(message, code=code, operation="recognize")


class Recognition:
    """One utterance on its way through a served model. `Session.recognize` opens one.

    Iterating over it waits for each newer transcript, and ends with the final one. A stream is not
    resumed: if its connection breaks, it raises `SessionLostError`.
    """

    def __init__(self, link: Link, model: str) -> None:
        self._link = link  # Its channel lasts as long as it does.
        for _ in range(OPENING_ATTEMPTS):
            self._open(Exchange(model))
            if not self._exchange.found_no_server:
                break
        self._exchange.check()

    def _open(self, exchange: Exchange) -> None:
        requests: SimpleQueue[bytes | None] = SimpleQueue()
        requests.put(exchange.opening)
        method: Any = self._link.channel().stream_stream(METHOD, None, RecognizeResponse.FromString)
        call = method(iter(requests.get, None), metadata=self._link.endpoint.call_metadata())
        changed = threading.Condition()
        # The receiver does not refer to this object, so that dropping it ends the stream.
        state = self._call, self._exchange, self._changed, self._requests = (
            call,
            exchange,
            changed,
            requests,
        )
        weakref.finalize(self, requests.put, None)
        threading.Thread(target=_receive, args=state, name="seqwire-stream", daemon=True).start()
        with changed:
            if not changed.wait_for(lambda: exchange.ended or exchange.answered, OPENING_SECONDS):
                exchange.end("DEADLINE_EXCEEDED", "the stream's opening was not answered")
                call.cancel()

    def __repr__(self) -> str:
        return f"Recognition({'ended' if self._exchange.ended else 'open'})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Transcript]:
        seen = 1
        while True:
            transcript, seen = self._after(seen)
            yield transcript
            if transcript.final:
                return

    @property
    def partial(self) -> Transcript:
        """What has been decoded so far, even if the stream has failed since. It does not wait."""
        with self._changed:
            return self._exchange.transcript()

    def send(self, frames: ArrayLike) -> None:
        """Queue the next frames, [frames, features], and wait only if the server is far behind."""
        for request in self._exchange.requests(frames):
            self._wait_until(lambda: self._exchange.has_room)
            self._exchange.sent += 1
            self._requests.put(request)

    def finish(self) -> Transcript:
        """End the utterance, and wait for all of its labels."""
        self._exchange.finishing = True
        self._requests.put(None)
        self._wait_until(lambda: False)
        return self.partial

    def close(self) -> None:
        """Abandon the stream, unless it has finished."""
        with self._changed:
            self._exchange.end("CANCELLED", "the stream was closed")
        self._call.cancel()

    def _after(self, seen: int) -> tuple[Transcript, int]:
        self._link._check_process()
        with self._changed:
            self._wait_until(lambda: self._exchange.answered > seen)
            return self._exchange.transcript(), self._exchange.answered

    def _wait_until(self, condition: Any) -> None:
        self._link._check_process()
        with self._changed:
            self._changed.wait_for(lambda: self._exchange.ended or condition())
            self._exchange.check()


def _receive(
    call: Any,
    exchange: Exchange,
    changed: threading.Condition,
    requests: "SimpleQueue[bytes | None]",
) -> None:
    with contextlib.suppress(grpc.RpcError):
        for response in call:
            with changed:
                exchange.receive(response)
                changed.notify_all()
    requests.put(None)
    with changed:
        exchange.end(call.code().name, call.details())
        changed.notify_all()
