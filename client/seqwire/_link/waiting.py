"""Methods that wait for the server, written once for blocking callers and for asyncio.

Such a method is a generator. It yields each future that it needs, and is sent the result. For a
blocking caller, anything with a future's `result` will do.
"""

import functools
import math
import threading
import time
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future
from typing import Any, Concatenate, ParamSpec, Protocol, TypeAlias, TypeVar, overload

from seqwire._mode import Awaited, Blocking, HasMode
from seqwire._shared.checks import reported_as

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)
_P = ParamSpec("_P")

Steps: TypeAlias = Generator[Any, Any, _T]

# On Windows, Ctrl-C does not end a wait for a lock. Python sees it between waits of this length.
SLICE_SECONDS = 0.1


class Waiting(Protocol[_P, _T_co]):
    """The type of a method that waits."""

    @overload
    def __get__(
        self, instance: HasMode[Awaited], owner: type
    ) -> Callable[_P, Coroutine[Any, Any, _T_co]]: ...
    @overload
    def __get__(self, instance: HasMode[Blocking], owner: type) -> Callable[_P, _T_co]: ...
    @overload
    def __get__(self, instance: None, owner: type) -> Callable[Concatenate[Any, _P], _T_co]: ...


class _Decorator(Protocol):
    def __call__(self, method: Callable[Concatenate[Any, _P], Steps[_T]]) -> Waiting[_P, _T]: ...


def waits(name: str = "") -> _Decorator:
    """The method returns its result, or in a session of `seqwire.aio` an awaitable of that.

    `name` is the operation, for errors. Annotations must be postponed in the method's module.
    """

    def decorate(method: Callable[..., Steps[Any]]) -> Any:
        @functools.wraps(method)
        def run(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            finish = finish_later if self._link.for_asyncio else finish_now
            return finish(method(self, *args, **kwargs))

        # Show the result to `help` and `get_type_hints`, in place of the generator.
        method.__annotations__["return"] = method.__annotations__["return"][len("Steps[") : -1]
        run.__annotations__ = method.__annotations__
        return reported_as(name)(run)

    return decorate


def is_interruption(error: object) -> bool:
    """Whether Ctrl-C or a task's cancellation raised it, so that no long wait may follow."""
    ordinary = Exception, SystemExit, GeneratorExit
    return isinstance(error, BaseException) and not isinstance(error, ordinary)


def wait_in_slices(wait: Callable[[float], object], seconds: float | None = None) -> bool:
    """Call `wait` with short timeouts until it returns true, or for that long. Return which."""
    deadline = math.inf if seconds is None else time.monotonic() + seconds
    while not wait(max(0, min(SLICE_SECONDS, deadline - time.monotonic()))):
        if time.monotonic() >= deadline:
            return False
    return True


def wait_for_future(future: Future[Any], seconds: float | None = None) -> bool:
    def wait(timeout: float) -> bool:
        try:
            Future.exception(future, timeout)
        except TimeoutError:
            return False
        return True

    return wait_in_slices(wait, seconds)


def finish_now(steps: Steps[_T]) -> _T:
    try:
        future = next(steps)
        while True:
            future = _resume(steps, future)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    finally:
        steps.close()  # After Ctrl-C, it may have a file to remove.


def finish_later(steps: Steps[_T]) -> Coroutine[Any, Any, _T]:
    """The first step is taken now, so that commands keep the order of their calls."""
    try:
        return _follow(steps, next(steps))
    except StopIteration as stop:
        return _at_once(stop.value)


def in_background(work: Callable[[], _T]) -> Future[_T]:
    """Run it on a daemon thread. `asyncio.run` would wait for one of the loop's executor."""
    future: Future[_T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="seqwire-aio", daemon=True).start()
    return future


async def arrival(future: Future[Any]) -> None:
    """Wait until a future is done. Cancelling this leaves the future alone."""
    import asyncio  # It takes longer to import than all of seqwire.

    if not future.done():
        loop, event = asyncio.get_running_loop(), asyncio.Event()
        future.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(event.set))
        await event.wait()


async def _follow(steps: Steps[_T], future: Future[Any]) -> _T:
    try:
        while True:
            await arrival(future)
            future = _resume(steps, future)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    finally:
        steps.close()


async def _at_once(value: _T) -> _T:
    return value


def _resume(steps: Steps[_T], future: Future[Any]) -> Any:
    try:
        result = future.result()
    except Exception as error:
        return steps.throw(error)
    return steps.send(result)
