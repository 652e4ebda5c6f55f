"""Sessions whose waits are awaited."""

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, ParamSpec, Self

import grpc

import seqwire
from seqwire import _checkpoint, _profile
from seqwire._link import Link
from seqwire._link.waiting import finish_later
from seqwire._part import Part
from seqwire._rules.checks import operation
from seqwire.aio._opening import Opening
from seqwire.aio._recognize import Recognition
from seqwire.errors import SessionLostError

_P = ParamSpec("_P")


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

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @contextlib.asynccontextmanager
    async def profile(self) -> AsyncIterator[seqwire.Profile]:  # type: ignore[override]
        """Measure each operation of the session during an `async with` block."""
        profile = _profile.start(self._link)
        try:
            yield profile
        finally:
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
        self._closed = True
        if self._channel is not None:
            await self._channel.close()
        await asyncio.to_thread(self._link.close)


def _task_or_thread() -> object:
    try:
        return asyncio.current_task() or threading.current_thread()
    except RuntimeError:  # No loop runs on this thread.
        return threading.current_thread()


def _opener(blocking: Callable[_P, seqwire.Session]) -> Callable[_P, Opening[Session]]:
    def begin(*args: _P.args, **kwargs: _P.kwargs) -> Opening[Session]:
        async def open_it() -> Session:
            return Session((await asyncio.to_thread(blocking, *args, **kwargs))._link)

        return Opening(open_it)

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
