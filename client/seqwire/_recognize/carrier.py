"""The threads that carry a session's live streams."""

import contextlib
import math
import threading
from collections import deque
from collections.abc import Iterator
from queue import Empty, SimpleQueue
from typing import Any

import grpc

from seqwire._link import Link
from seqwire._recognize.group import new_exchange
from seqwire._recognize.stream import Stream


def join_carrier(link: Link, stream: Stream) -> "Carrier":
    """Add the stream to a carrier that has room, or to a new one. Hold `link.streams_lock`."""
    channel = link.channel()
    for carrier in link.streams:
        if isinstance(carrier, Carrier) and carrier.exchange.has_room():
            carrier.exchange.add(stream)
            return carrier
    carrier = Carrier(link, channel)
    carrier.exchange.add(stream)
    link.streams.add(carrier)
    carrier.start()
    return carrier


class Carrier(threading.Thread):
    """Makes an exchange's calls, one after another. It refers to neither the link nor any
    `Recognition`, so that dropping those ends the streams."""

    def __init__(self, link: Link, channel: grpc.Channel) -> None:
        super().__init__(name="seqwire-streams", daemon=True)
        self.exchange = new_exchange(link.revision, link.address, self._wake)
        self._lock, self._metadata = link.streams_lock, link.endpoint.call_metadata()
        self._method: Any = channel.stream_stream(self.exchange.method)
        self._dropped: deque[Stream] = deque()
        self._wakings: SimpleQueue[None] = SimpleQueue()  # Each call has its own.
        self._hurried = threading.Event()

    def drop(self, stream: Stream) -> None:
        """Safe in a finaliser, which may run in the midst of the exchange's own methods."""
        if not stream.ended:
            self._dropped.append(stream)
            self._wake()

    def abandon(self, why: str) -> None:
        with self._lock:
            self.exchange.abandon_all(why)
        self._hurried.set()

    def run(self) -> None:
        while True:
            status = self._call()
            with self._lock:
                self._abandon_dropped()
                pause = self.exchange.end_call(*status)
            if pause is None:
                return
            self._hurried.wait(pause)

    def _wake(self) -> None:
        self._wakings.put(None)

    def _abandon_dropped(self) -> None:
        while self._dropped:
            self.exchange.abandon(self._dropped.popleft(), "CANCELLED", "the stream was dropped")

    def _call(self) -> tuple[str, str | None]:
        with self._lock:  # The requests wait for it.
            wakings = self._wakings
            try:
                call = self._method(self._requests(wakings), metadata=self._metadata)
            except ValueError:  # The channel is closed.
                return "ABORTED", "the session has ended"
            self.exchange.begin_call(call.cancel)
        with contextlib.suppress(grpc.RpcError):
            for response in call:
                with self._lock:
                    self.exchange.receive(response)
        with self._lock:
            self._wakings = SimpleQueue()
        wakings.put(None)
        return call.code().name, call.details()

    def _requests(self, wakings: SimpleQueue[None]) -> Iterator[bytes]:
        """A thread of gRPC's takes each once the one before is written."""
        while True:
            with self._lock:
                while not wakings.empty():
                    wakings.get()
                if wakings is not self._wakings:
                    return
                self._abandon_dropped()
                request = self.exchange.next_request()
            if request is None:
                return
            if isinstance(request, bytes):
                yield request
                continue
            with contextlib.suppress(Empty):
                wakings.get(timeout=None if request == math.inf else request)
