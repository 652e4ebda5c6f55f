"""What the device holds in this process."""

import itertools
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from seqwire._link import Link
from seqwire._session.session import Session

DEVICE_TYPE = "seqwire"
_REMEMBERED_OPERATIONS = 1 << 16
# A step is a long run of small commands, and gRPC's threads interrupt it for each message.
_LINGER_SECONDS = 0.003

_T = TypeVar("_T")


class State:
    """
    Attributes:
        serial: tells the present session from earlier ones.
        history: the latest ATen operations, each with the id of its last command.
    """

    session: Session
    link: Link

    def __init__(self) -> None:
        self.fallback: str | None = None
        self.serial = 0
        self.history: deque[tuple[int, Any]] = deque(maxlen=_REMEMBERED_OPERATIONS)
        self._serials = itertools.count(1)
        self._has_ended = threading.Event()

    @property
    def is_open(self) -> bool:
        return bool(self.serial) and self.link.is_ours and not self._has_ended.is_set()

    @property
    def period(self) -> tuple[int, int]:
        """It changes with the session, and with a failure, after which the commands that were to
        make something for later use may have been skipped."""
        return self.serial, len(self.link.skipped)

    def attach(self, session: Session) -> None:
        if self.serial and session is self.session:
            return
        self.session, self.link, self.serial = session, session._link, next(self._serials)
        self.history.clear()
        self._has_ended = threading.Event()
        self.link.after_end(self._has_ended.set)
        self.link.outbox.linger_seconds = _LINGER_SECONDS
        self.link.join_threads()  # Autograd's thread never reads, so it would not see a failure.


class _Thread(threading.local):
    recording: Any = None  # See traces.py.


STATE, THREAD = State(), _Thread()


def setting(read: Callable[[], _T]) -> Callable[[], _T]:
    """For a global setting that lowerings read. A trace holds only while it has the same value."""

    def noted() -> _T:
        value = read()
        if THREAD.recording is not None:
            THREAD.recording.settings[read] = value
        return value

    return noted


def uncacheable() -> None:
    """The present operation depends on more than its arguments' layouts and numbers."""
    if THREAD.recording is not None:
        THREAD.recording.give_up()
