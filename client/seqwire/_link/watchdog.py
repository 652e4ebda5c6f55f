"""Noticing a silent server. A proxy answers gRPC's pings itself, so those prove nothing."""

import functools
import os
import threading
import time
from collections.abc import Callable

from seqwire._shared.address import UNIX
from seqwire._shared.wire import HEARTBEAT_SECONDS

# Silence is counted in ticks, so that a client that was suspended does not blame the server.
TICK_SECONDS = HEARTBEAT_SECONDS / 10
GREETING_TICKS = 10  # For a call's first response.
SILENT_TICKS = 40  # For each later one.


class Watchdog:
    """Cancels one call that has gone silent. A Unix socket, which no network cuts, is not watched.

    Attributes:
        ticks: since the last message. Set it to 0 at each.
        verdict: why it cancelled the call, if it did.
    """

    def __init__(self, address: str, cancel: Callable[[], object]) -> None:
        self.ticks, self.verdict = 0, ""
        self._cancel, self._limit = cancel, GREETING_TICKS
        self._clock = _clock(os.getpid())
        if not address.startswith(UNIX):
            self._clock.add(self)

    def expect_heartbeats(self) -> None:
        self.ticks, self._limit = 0, SILENT_TICKS

    def stop(self) -> None:
        self._clock.watchdogs.discard(self)

    def tick(self) -> None:
        self.ticks += 1
        if self.ticks > self._limit:
            self.stop()
            self.verdict = f"the server was silent for {self._limit * TICK_SECONDS:g} s"
            self._cancel()


class _Clock:
    """One thread for all of a process's watchdogs, while there are any."""

    def __init__(self, _pid: int) -> None:
        self.watchdogs: set[Watchdog] = set()
        self._lock, self._is_running = threading.Lock(), False

    def add(self, watchdog: Watchdog) -> None:
        with self._lock:
            self.watchdogs.add(watchdog)
            if not self._is_running:
                threading.Thread(target=self._run, name="seqwire-watchdog", daemon=True).start()
                self._is_running = True

    def _run(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            with self._lock:
                if not self.watchdogs:
                    self._is_running = False
                    return
            self._tick()

    def _tick(self) -> None:
        for each in self.watchdogs.copy():
            each.tick()


_clock = functools.cache(_Clock)  # A forked child has its own.
