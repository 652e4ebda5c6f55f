"""One thread for both the device and the event loop.

Waking another thread costs as much as a small operation, and two busy ones fight over the
interpreter. So the device's thread runs the event loop itself, between its jobs. When a job is
long, a relief thread runs the loop until it is over: health checks, replies and new connections do
not wait for it.
"""

import asyncio
import functools
import math
import os
import selectors
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar

RELIEF_SECONDS = 0.025  # A job holds up the loop for twice this at most.
# The loop stays awake this long after an event, where there is a core to spare for that.
WATCH_SECONDS = 0.005 if (os.cpu_count() or 1) >= 4 else 0.0

# A helper thread asks for the interpreter after so long, but starts its wait again whenever a job
# lets go for an instant. With Python's 5 ms, small operations kept one waiting for over a second.
SWITCH_SECONDS = 0.0005

# A request takes a few passes of the loop to arrive, and its reply a few to leave. Beside jobs of
# this length, each pass would wait for one. So the loop then makes all that it has work for.
LONG_SECONDS = 0.002
MAX_PASSES = 8

_T = TypeVar("_T")

Queued = tuple[Callable[[], Any], asyncio.Future[Any]]


class _Turns(Protocol):
    """Jobs in an order of their own. It stops the loop when it becomes ready."""

    is_ready: bool

    def take(self) -> Queued | None: ...


class _WatchfulSelector(selectors.DefaultSelector):
    """Polls for a moment before it sleeps, since a busy client's next request is not far off.

    A tiny operation's round trip takes 0.76 ms with this, and 1.02 without.
    """

    _watch_until = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        started = now = time.monotonic()
        until = self._watch_until if timeout is None else min(self._watch_until, started + timeout)
        events = []
        while now < until and not (events := super().select(0)):
            now = time.monotonic()
        if events := events or super().select(timeout and timeout - (now - started)):
            self._watch_until = time.monotonic() + WATCH_SECONDS
        return events


class _Loop(asyncio.SelectorEventLoop):
    """gRPC writes a byte to a socket for each event. Woken by that, it handles all events but
    reads one byte, so each of the others would cost an idle pass. Here they are discarded.

    Live streams with a call each get 10,800 chunks a second with this, and 8,600 without.
    """

    _ready: deque[asyncio.Handle]

    def catch_up(self) -> None:
        for _ in range(MAX_PASSES):
            if not self._ready:
                return
            self.stop()  # After one pass.
            self.run_forever()

    def add_reader(self, fd: Any, callback: Any, *args: Any) -> None:  # type: ignore[override]
        def read_once() -> None:
            if (surplus := len(fd.recv(4096, socket.MSG_PEEK)) - 1) > 0:
                fd.recv(surplus)
            callback(*args)

        if isinstance(fd, socket.socket):
            super().add_reader(fd, read_once)
        else:
            super().add_reader(fd, callback, *args)


class DeviceThread:
    """Takes over the thread that calls `run`."""

    def __init__(self) -> None:
        self.loop = _Loop(_WatchfulSelector())
        self.turns: _Turns | None = None
        self._jobs: deque[Queued] = deque()
        self._last_long = -math.inf  # When the last long job ended.
        self._running: object = None  # The future of the job under way.
        self._baton = threading.Lock()  # Whoever holds it may run the loop.
        self._finished = threading.Event()

    def submit(self, job: Callable[[], _T]) -> asyncio.Future[_T]:
        """Queue a job, from the loop. Jobs run in order, even those that nobody waits for, and
        each waits for one of the `turns` at most."""
        future = self.loop.create_future()
        self._jobs.append((job, future))
        self.loop.stop()
        return future

    def run(self, main: Coroutine[Any, Any, None]) -> None:
        """Run `main` to its end, with the jobs that it submits."""
        task = self.loop.create_task(main)
        task.add_done_callback(lambda _: self.loop.stop())
        sys.setswitchinterval(SWITCH_SECONDS)
        threading.Thread(target=self._relieve, name="seqwire-relief", daemon=True).start()
        self._baton.acquire()
        while self._jobs or not task.done():
            if self._jobs:
                self._work(*self._jobs.popleft())
                self._run_loop(task)
            if self.turns and self.turns.is_ready and (turn := self.turns.take()):
                self._work(*turn)
                del turn
                self._run_loop(task)
            elif not self._jobs:
                self._run_loop(task)
        self._finished.set()
        task.result()

    def _run_loop(self, task: asyncio.Task[None]) -> None:
        """Until there is a job, and for one pass at least."""
        if self._jobs or (self.turns and self.turns.is_ready) or task.done():
            self.loop.stop()  # After one pass.
        self.loop.run_forever()
        if time.monotonic() < self._last_long + LONG_SECONDS:
            self.loop.catch_up()

    def _work(self, job: Callable[[], _T], future: asyncio.Future[_T]) -> None:
        self._running, started = future, time.monotonic()
        self._baton.release()
        try:
            settle = functools.partial(future.set_result, job())
        except Exception as error:
            settle = functools.partial(future.set_exception, error)
        if (now := time.monotonic()) > started + LONG_SECONDS:
            self._last_long = now
        self._take_baton()
        if not future.cancelled():
            settle()

    def _take_baton(self) -> None:
        self._running = None
        if not self._baton.acquire(blocking=False):
            self.loop.call_soon_threadsafe(self.loop.stop)
            self._baton.acquire()

    def _relieve(self) -> None:
        seen = None
        while not self._finished.wait(RELIEF_SECONDS):
            if seen is not None and seen is self._running and self._baton.acquire(blocking=False):
                while self._running is not None:
                    self.loop.run_forever()
                self._baton.release()
            seen = self._running
