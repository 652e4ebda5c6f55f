"""What a caller holds while it waits for the replies to a command."""

import copy
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any, Generic, TypeAlias, TypeVar

from seqwire._link.waiting import SLICE_SECONDS, arrival, wait_for_future
from seqwire._shared.wire import decode_error
from seqwire.errors import SeqwireError, SessionLostError
from seqwire.v1.compute_pb2 import Reply

_T = TypeVar("_T")

# Takes each reply to a command in turn, and returns the result once that is whole. The bytes of a
# long read chunk come beside their reply, as a second argument.
Collector = Callable[..., _T | None]
Failure = Reply | SeqwireError  # A command's, or the end of the session.


def inherited() -> SessionLostError:
    return SessionLostError(
        "this session belongs to the parent process. Connect in each worker, and make its tensors "
        "and layers there"
    )


def _as_error(failure: Failure) -> SeqwireError:
    return decode_error(failure.failure) if isinstance(failure, Reply) else failure


class Answer(Future[_T]):
    """A future that reports when somebody has seen its failure."""

    def __init__(self, collect: Collector[_T], on_heard: Callable[[Failure], None]) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()  # A command cannot be called back.
        self.collect = collect
        self.private = False  # Only its caller has it, so no callback of the user's is on it.
        self._on_heard = on_heard
        self._failure: Failure | None = None

    def fail(self, failure: Failure) -> None:
        self._failure = failure
        self.set_exception(_as_error(failure))

    def disown(self) -> None:
        """Fail in a forked child, without the parent's callbacks, waiters and lock."""
        super().__init__()
        self.fail(inherited())

    def exception(self, timeout: float | None = None) -> BaseException | None:
        wait_for_future(self, timeout)
        error = super().exception(0)
        if self._failure is not None:
            self._on_heard(self._failure)
        return error

    def result(self, timeout: float | None = None) -> _T:
        if not (self.done() or wait_for_future(self, timeout)):
            raise TimeoutError
        if self._failure is not None and (error := self.exception(0)):
            # A copy: the error's traceback holds the caller's tensors, and this future must not.
            raise copy.copy(error) from error.__cause__
        return super().result()

    def __await__(self) -> Generator[Any, None, _T]:
        yield from arrival(self).__await__()
        return self.result()


class BlockingAnswer(Generic[_T]):
    """As a private `Answer`, for the one thread that blocks on it. It is a bare lock, since making
    a future and waiting on it would be most of the client's work in a short round trip."""

    __slots__ = ("_failure", "_on_heard", "_result", "_unanswered", "collect")

    private = True
    _result: _T

    def __init__(self, collect: Collector[_T], on_heard: Callable[[Failure], None]) -> None:
        self.collect = collect
        self._on_heard = on_heard
        self._failure: Failure | None = None
        self._unanswered = threading.Lock()
        self._unanswered.acquire()

    def set_result(self, result: _T) -> None:
        self._result = result
        self._unanswered.release()

    def fail(self, failure: Failure) -> None:
        self._failure = failure
        self._unanswered.release()

    def disown(self) -> None:
        self.fail(inherited())

    def result(self) -> _T:
        """Call it once."""
        while not self._unanswered.acquire(True, SLICE_SECONDS):
            pass
        if self._failure is None:
            return self._result
        self._on_heard(self._failure)
        error = _as_error(self._failure)
        raise copy.copy(error) from error.__cause__


Pending: TypeAlias = Answer[_T] | BlockingAnswer[_T]
