"""Jobs that can be left at any `pause`, or while they wait for a compiler, and taken up later.

Each runs on a stack of its own, a greenlet, on the device's thread. So the code that pauses is
ordinary code, and any number of paused jobs may go on in any order.
"""

import contextvars
import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from greenlet import getcurrent, greenlet

from seqwire._shared import slices
from seqwire_server.backends import Backend

_T = TypeVar("_T")


class Job(Generic[_T]):
    """
    Attributes:
        result: once it is done.
        awaited: what must be done before it is advanced or cancelled.
        kept: whatever its owner holds for as long as it is paused.
    """

    __slots__ = ("awaited", "error", "function", "is_cancelled", "kept", "result", "stack")
    result: _T

    def __init__(self, function: Callable[[], _T]) -> None:
        self.function = function
        self.stack: greenlet | None = None
        self.error: BaseException | None = None
        self.awaited: Future[Any] | None = None
        self.kept: object = None
        self.is_cancelled = False


class JobRunner:
    """Make it on the device's thread, and use it there."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._job: Job[Any] | None = None
        self._spare: greenlet | None = None  # A new stack costs more than a small operation.
        self._home = getcurrent()
        slices.present.on_end = self._leave
        backend.compile_beside(self._leave)

    def advance(self, job: Job[Any], seconds: float) -> bool:
        """Run it to its end, or to its first pause after that long. Return whether it is done."""
        if (stack := job.stack) is None:
            stack, self._spare = self._spare or self._new_stack(), None
            job.stack = stack
        self._job, job.awaited, job.kept = job, None, None
        slices.present.deadline = time.monotonic() + seconds
        stack.switch()
        self._job, slices.present.deadline = None, math.inf
        if job.stack is not None:
            return False
        self._spare = stack
        if job.error is not None:
            try:
                raise job.error
            finally:
                job.error = None  # Its traceback refers to the job, and may hold tensors.
        return True

    def cancel(self, job: Job[Any]) -> None:
        """Unwind one that is paused."""
        job.kept = None
        if job.stack is not None:
            job.stack.throw(slices.Cancelled)
            job.error = None

    def _new_stack(self) -> greenlet:
        stack = greenlet(self._work)
        stack.gr_context = contextvars.copy_context()  # NumPy keeps its error state there.
        return stack

    def _work(self) -> None:
        while True:
            assert self._job is not None
            _run(self._job)
            self._home.switch()

    def _leave(self, awaited: Future[Any] | None = None) -> None:
        """The event loop's code may pause too, on another thread, and goes straight on."""
        job, backend = self._job, self._backend
        if job is not None and job.stack is getcurrent() and not backend.is_capturing:
            job.awaited = awaited
            with backend.set_aside():
                self._home.switch()


def _run(job: Job[Any]) -> None:
    try:
        job.result = job.function()
    except slices.Cancelled:
        pass
    except Exception as error:
        job.error = error
    job.stack = None
