"""Sessions whose waits are awaited."""

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import Future
from typing import Any, ParamSpec, Self, TypeVar

import grpc

import seqwire
from seqwire import _checkpoint, _profile
from seqwire._link import Link
from seqwire._link.waiting import arrival, finish_later, is_interruption
from seqwire._part import Part
from seqwire._rules.checks import operation
from seqwire.aio._opening import Opening
from seqwire.aio._recognize import Recognition
from seqwire.errors import SessionLostError

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Session(seqwire.Session):
    """A `seqwire.Session` whose methods that wait, and those of all that is made in it, return
    awaitables. Tasks may share it, and each hears of a failure that cost it commands."""

    def __init__(self, link: Link) -> None:
        super().__init__(link)
        link.serve_asyncio(_task_or_thread)
        self._channel: grpc.aio.Channel | None = None
        self._closed = False

    def __enter__(self) -> Self:
        raise TypeError("use `async with` on a session of seqwire.aio")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        await self._close(is_interruption(error))

    @contextlib.asynccontextmanager
    async def profile(self) -> AsyncIterator[seqwire.Profile]:  # type: ignore[override]
        """Measure each operation of the session during an `async with` block."""
        profile = _profile.start(self._link)
        try:
            yield profile
        except BaseException as error:
            await finish_later(_profile.stop(self._link, profile, is_interruption(error)))
            raise
        await finish_later(_profile.stop(self._link, profile))

    def recognize(self, model: str) -> Opening[Recognition]:  # type: ignore[override]
        """Open a stream to one of the models that the server has loaded."""
        if self._closed:
            raise SessionLostError("the session is closed")
        endpoint = self._link.endpoint
        channel = self._channel = self._channel or endpoint.open_aio_channel()
        return Opening(lambda: Recognition._open(channel, endpoint, model))

    async def close(self) -> None:  # type: ignore[override]
        """Free all that the session holds, and end its streams."""
        await self._close(interrupted=False)

    async def _close(self, interrupted: bool) -> None:
        self._closed = True
        if self._channel is not None:
            await self._channel.close()
        await arrival(closing := _in_background(lambda: self._link.close(interrupted)))
        closing.result()


class _SessionOpening(Opening[Session]):
    async def __aexit__(self, *raised: object) -> None:
        await self._opened.__aexit__(*raised)


def _in_background(work: Callable[[], _T]) -> Future[_T]:
    """Run it on a daemon thread. `asyncio.run` would wait for one of the loop's executor."""
    future: Future[_T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="seqwire-aio", daemon=True).start()
    return future


def _discard(opening: Future[seqwire.Session]) -> None:
    """End a session that nobody waits for any longer. This may run on the loop's thread."""
    if opening.exception() is None:
        opening.result()._link.outbox.end()


def _task_or_thread() -> object:
    try:
        return asyncio.current_task() or threading.current_thread()
    except RuntimeError:  # No loop runs on this thread.
        return threading.current_thread()


def _opener(blocking: Callable[_P, seqwire.Session]) -> Callable[_P, Opening[Session]]:
    def begin(*args: _P.args, **kwargs: _P.kwargs) -> Opening[Session]:
        async def open_it() -> Session:
            opening = _in_background(lambda: blocking(*args, **kwargs))
            try:
                await arrival(opening)
            except BaseException:
                opening.add_done_callback(_discard)
                raise
            return Session(opening.result()._link)

        return _SessionOpening(open_it)

    begin.__name__, begin.__doc__ = blocking.__name__, blocking.__doc__
    return begin


connect = _opener(seqwire.connect)
local = _opener(seqwire.local)


@operation("save")
def save(
    path: str | os.PathLike[str], *, metadata: Mapping[str, Any] | None = None, **parts: Part
) -> Awaitable[None]:
    """As `seqwire.save`. The parts are saved as they are at this call."""
    return finish_later(_checkpoint.saving(path, metadata, parts))


@operation("load")
def load(path: str | os.PathLike[str], **parts: Part) -> Awaitable[dict[str, Any]]:
    """As `seqwire.load`."""
    return finish_later(_checkpoint.loading(path, parts))
