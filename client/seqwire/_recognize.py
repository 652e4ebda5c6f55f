"""Streaming recognition with a model that the server has loaded."""

import contextlib
import threading
from collections.abc import Iterator
from queue import SimpleQueue
from typing import Any, NamedTuple, Self

import grpc
from numpy.typing import ArrayLike

from seqwire import errors
from seqwire._host import HostArray
from seqwire._link import Link
from seqwire._rules.checks import invalid, operation
from seqwire._wire import SERVICE
from seqwire.v1.recognize_pb2 import RecognizeRequest, RecognizeResponse

METHOD = f"/{SERVICE}/Recognize"
MAX_UNANSWERED = 16  # Chunks. A caller who is further ahead of the server waits.
_CHUNK_BYTES = 1 << 20

_ERRORS: dict[str, type[errors.SeqwireError]] = {
    "INVALID_ARGUMENT": errors.InvalidArgumentError,
    "NOT_FOUND": errors.InvalidArgumentError,
    "UNIMPLEMENTED": errors.UnsupportedError,
    "UNAUTHENTICATED": errors.AuthenticationError,
    "PERMISSION_DENIED": errors.AuthenticationError,
    "INTERNAL": errors.SeqwireError,
}


class Transcript(NamedTuple):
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
        """Raises what has ended the stream, if that was a failure."""
        self.check()
        last = self._last
        return Transcript(
            self._labels[:], self._frames[:], last.score, last.frames_seen, last.final
        )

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
        step = max(_CHUNK_BYTES // (4 * width), 1) * 4 * width
        return [
            RecognizeRequest(
                width=width, features=data[at : at + step].tobytes()
            ).SerializeToString()
            for at in range(0, len(data), step)
        ]

    def receive(self, response: RecognizeResponse) -> None:
        if not response.final:  # That repeats them all.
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
        self._exchange = Exchange(model)
        self._changed = threading.Condition()
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self._requests.put(self._exchange.opening)
        method: Any = link.channel().stream_stream(METHOD, None, RecognizeResponse.FromString)
        self._call = method(iter(self._requests.get, None), metadata=link.endpoint.call_metadata())
        self._link = link  # Its channel lasts as long as it does.
        # The receiver does not refer to this object, so that dropping it ends the stream.
        state = self._call, self._exchange, self._changed, self._requests
        threading.Thread(target=_receive, args=state, name="seqwire-stream", daemon=True).start()
        self._wait_until(lambda: self._exchange.answered)

    def __repr__(self) -> str:
        return f"Recognition({'ended' if self._exchange.ended else 'open'})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if hasattr(self, "_call"):
            self._requests.put(None)

    def __iter__(self) -> Iterator[Transcript]:
        seen = 1
        while True:
            transcript, seen = self._after(seen)
            yield transcript
            if transcript.final:
                return

    @property
    def partial(self) -> Transcript:
        """What has been decoded so far. It does not wait."""
        with self._changed:
            return self._exchange.transcript()

    def send(self, frames: ArrayLike) -> None:
        """Queue the next frames, [frames, features], without waiting for their result."""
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
        self._call.cancel()

    def _after(self, seen: int) -> tuple[Transcript, int]:
        with self._changed:
            self._wait_until(lambda: self._exchange.answered > seen)
            return self._exchange.transcript(), self._exchange.answered

    def _wait_until(self, condition: Any) -> None:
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
