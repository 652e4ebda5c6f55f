"""Methods that wait for the server, written once for blocking callers and for asyncio.

Such a method is a generator. It yields each future that it needs, and is sent the result.
"""

import functools
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

_T = TypeVar("_T")
_Self = TypeVar("_Self")
_P = ParamSpec("_P")

Steps: TypeAlias = Generator[Future[Any], Any, _T]


def waits(
    method: Callable[Concatenate[_Self, _P], Steps[_T]],
) -> Callable[Concatenate[_Self, _P], _T]:
    """The method returns its result, or in a session of `seqwire.aio` an awaitable of that."""

    @functools.wraps(method)
    def run(self: Any, /, *args: _P.args, **kwargs: _P.kwargs) -> Any:
        finish = finish_later if self._link.for_asyncio else finish_now
        return finish(method(self, *args, **kwargs))

    return run


def is_interruption(error: object) -> bool:
    """Whether Ctrl-C or a task's cancellation raised it, so that no long wait may follow."""
    ordinary = Exception, SystemExit, GeneratorExit
    return isinstance(error, BaseException) and not isinstance(error, ordinary)


def finish_now(steps: Steps[_T]) -> _T:
    try:
        future = next(steps)
        while True:
            future = _resume(steps, future)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


def finish_later(steps: Steps[_T]) -> Coroutine[Any, Any, _T]:
    """The first step is taken now, so that commands keep the order of their calls."""
    try:
        return _follow(steps, next(steps))
    except StopIteration as stop:
        return _at_once(stop.value)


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


async def _at_once(value: _T) -> _T:
    return value


def _resume(steps: Steps[_T], future: Future[Any]) -> Future[Any]:
    try:
        result = future.result()
    except Exception as error:
        return steps.throw(error)
    return steps.send(result)
