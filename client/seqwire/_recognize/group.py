"""Streams that share their RecognizeMany calls."""

import itertools
import math
import time
from collections import deque
from collections.abc import Callable

import grpc

from seqwire._link.retries import Retries, is_break
from seqwire._link.watchdog import Watchdog
from seqwire._recognize.exchange import Exchange, SingleExchange
from seqwire._recognize.pending import REQUEST_BYTES, Pending
from seqwire._recognize.stream import Chunk, Stream
from seqwire._shared.wire import SERVICE
from seqwire.v1.recognize_pb2 import (
    RecognizeManyRequest,
    RecognizeManyResponse,
    RecognizeResumption,
)

GROUP_REVISION = 4
MAX_GROUP_STREAMS = 256  # Behind a proxy, a group has one server. So a larger crowd is spread.

# A message costs the server as much as dozens of chunks. So while one is unanswered, the next waits
# for that answer and gathers chunks, but for no longer than this after the last one.
GATHER_SECONDS = 0.005

_CODES = {code.value[0]: code.name for code in grpc.StatusCode}
_REFUSALS = "UNAVAILABLE", "RESOURCE_EXHAUSTED"


def new_exchange(revision: int, address: str, wake: Callable[[], object]) -> Exchange:
    return (GroupExchange if revision >= GROUP_REVISION else SingleExchange)(address, wake)


class GroupExchange(Exchange):
    """Keeps each request until the server has it, so that a new call can go on where one broke.
    It ends with the last of its streams."""

    method = f"/{SERVICE}/RecognizeMany"

    def __init__(self, address: str, wake: Callable[[], object]) -> None:
        super().__init__(address, wake)
        self._streams: dict[int, Stream] = {}
        self._closing: dict[int, Stream] = {}  # Abandoned, but not yet released.
        self._numbers = itertools.count(1)
        self._pending = Pending()
        self._kept: deque[bytes] = deque()
        self._first: deque[bytes] = deque()  # What this call is to send ahead of anything new.
        self._requests = self._responses = self._attempt = 0
        self._sent_at = 0.0
        self._secret = b""
        self._retries = Retries(f"a live stream to {address}")
        self._watchdog: Watchdog | None = None  # Of the present call.
        self._is_refused = self._is_cut_off = self._has_said_end = False

    def has_room(self) -> bool:
        """After a refusal, a new group may find another server."""
        is_welcome = not (self._is_refused or self._is_cut_off)
        return is_welcome and 0 < len(self._streams) < MAX_GROUP_STREAMS

    def add(self, stream: Stream) -> None:
        stream.number = next(self._numbers)
        self._streams[stream.number] = stream
        self._pending.open(stream)
        self.wake()

    def send(self, stream: Stream, chunk: Chunk) -> bool:
        pending = self._pending
        stream.unanswered += 1
        pending.chunks.append((stream.number, *chunk))
        pending.size_bytes += len(chunk[2])
        if is_news := len(pending.chunks) == 1 or pending.size_bytes >= REQUEST_BYTES:
            self.wake()
        return is_news

    def finish(self, stream: Stream) -> None:
        self.send(stream, (0, 0, b""))

    def abandon(self, stream: Stream, code: str, why: str) -> None:
        if self._remove(stream.number):
            self._closing[stream.number] = stream
            self._pending.close(stream)
            stream.fail(code, why, released=False)
            self.wake()

    def abandon_all(self, why: str) -> None:
        self._pending = Pending()
        for stream in list(self._streams.values()):
            self.abandon(stream, "CANCELLED", why)

    def begin_call(self, cancel: Callable[[], object]) -> None:
        self._watchdog = Watchdog(self.address, cancel)
        self._first = deque(self._kept if self._streams else ())
        if self._secret:
            self._attempt += 1
            resume = RecognizeResumption(
                secret=self._secret, attempt=self._attempt, responses_received=self._responses
            )
            self._has_said_end = not self._streams
            first = RecognizeManyRequest(resume=resume, end=self._has_said_end)
            self._first.appendleft(first.SerializeToString())

    def next_request(self) -> bytes | float | None:
        if self._first:
            return self._first.popleft()
        if not self._streams:
            has_said, self._has_said_end = self._has_said_end, True
            return None if has_said else RecognizeManyRequest(end=True).SerializeToString()
        if not self._pending:
            return math.inf
        now = time.monotonic()
        is_early = now < self._sent_at + GATHER_SECONDS
        if self._kept and is_early and self._pending.size_bytes < REQUEST_BYTES:
            return self._sent_at + GATHER_SECONDS - now
        request, self._sent_at = self._pending.take(), now
        self._requests += 1
        request.number, request.responses_received = self._requests, self._responses
        self._kept.append(encoded := request.SerializeToString())
        return encoded

    def receive(self, message: bytes) -> None:
        response = RecognizeManyResponse.FromString(message)
        if self._watchdog:
            self._watchdog.expect_heartbeats()
        if response.secret:
            self._secret, self._is_cut_off = response.secret, False
            self._retries.succeed(response.lease_seconds)
            return
        self._responses += 1
        while len(self._kept) > self._requests - response.requests_received:
            self._kept.popleft()
        for number in response.opened:
            if stream := self._streams.get(number):
                stream.answered = 1
                stream.notify()
        for words in response.words:
            if stream := self._streams.get(words.stream):
                stream.take_words(words)
        self._take_results(response)
        self._take_endings(response)
        if not self._streams or (self._pending and not self._kept):
            self.wake()

    def end_call(self, code: str, details: str | None) -> float | None:
        if watchdog := self._watchdog:
            watchdog.stop()
            self._watchdog = None
            if watchdog.verdict:
                code, details = "UNAVAILABLE", watchdog.verdict
        message, self._is_cut_off = details or "the stream ended early", True
        if self._secret and is_break(code):
            for stream in [each for each in self._streams.values() if not each.answered]:
                self.abandon(stream, "UNAVAILABLE", message)  # Its caller tries another call.
            if self._streams:
                if (pause := self._retries.fail(details)) is not None:
                    return pause
            elif self._retries.connected or not self._has_said_end:
                self._retries.fail(details)
                return 0  # One more call, so that the server need not keep them for a lease.
        elif is_break(code):
            code = "UNAVAILABLE"  # No server has answered, so the callers try another call.
        for stream in [*self._streams.values(), *self._closing.values()]:
            stream.fail("ABORTED" if code == "OK" else code, message)
        self._streams, self._closing = {}, {}
        self._pending, self._kept, self._first = Pending(), deque(), deque()
        return None

    def _take_results(self, response: RecognizeManyResponse) -> None:
        labels, frames, end, find = response.labels[:], response.frames[:], 0, self._streams.get
        columns = response.streams, response.frames_seen, response.scores, response.label_counts
        for number, seen, score, count in zip(*(each[:] for each in columns), strict=True):
            start, end = end, end + count
            if stream := find(number):
                if count:
                    stream.labels.items += labels[start:end]
                    stream.frames.items += frames[start:end]
                stream.frames_seen, stream.score = seen, score
                stream.unanswered -= 1
                stream.answered += 1
                stream.notify()

    def _take_endings(self, response: RecognizeManyResponse) -> None:
        for number in response.finished:
            if stream := self._remove(number):
                stream.complete()
        for failure in response.failures:
            if stream := self._remove(failure.stream):
                code = _CODES.get(failure.code, "UNKNOWN")
                self._is_refused = not stream.answered and code in _REFUSALS
                self._pending.forget(stream)
                stream.fail(code, failure.message)
        for number in response.closed:
            if stream := self._closing.pop(number, None):
                stream.released = True
                stream.notify()

    def _remove(self, number: int) -> Stream | None:
        if stream := self._streams.pop(number, None):
            self._is_refused = False  # Its server may have room again.
        return stream
