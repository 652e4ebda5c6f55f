"""Transcribe calls that stay open between recordings. A new call costs more than a short clip."""

import itertools
import time
import weakref
from collections import deque
from collections.abc import Iterable
from queue import SimpleQueue
from typing import Any

from seqwire._link import Link
from seqwire._shared.wire import SERVICE
from seqwire.v1.transcribe_pb2 import TranscribeResponse

METHOD = f"/{SERVICE}/Transcribe"
IDLE_SECONDS = 10.0  # The server waits longer.


class Stream:
    """One call. Dropping it closes the client's side.

    Attributes:
        call: gRPC's, which gives the responses.
        idle_since: when its last recording ended.
    """

    def __init__(self, link: Link) -> None:
        self._recordings: SimpleQueue[Iterable[bytes] | None] = SimpleQueue()
        method: Any = link.channel().stream_stream(METHOD, None, TranscribeResponse.FromString)
        requests = itertools.chain.from_iterable(iter(self._recordings.get, None))
        # Behind a proxy, the session's server is the one that has its decoders.
        self.call = method(requests, metadata=link.metadata)
        self.idle_since = 0.0
        self.close = weakref.finalize(self, self._recordings.put, None)

    def send(self, requests: Iterable[bytes]) -> None:
        """gRPC's thread takes them, as fast as the server does."""
        self._recordings.put(requests)


class IdleStreams:
    """Threads may share it."""

    def __init__(self) -> None:
        self._idle: deque[Stream] = deque()

    def take(self) -> Stream | None:
        """Those that have waited too long are dropped."""
        try:
            while True:
                stream = self._idle.popleft()
                if time.monotonic() - stream.idle_since < IDLE_SECONDS:
                    return stream
        except IndexError:
            return None

    def put(self, stream: Stream) -> None:
        stream.idle_since = time.monotonic()
        self._idle.append(stream)
