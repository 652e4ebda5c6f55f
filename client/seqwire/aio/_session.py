"""Sessions whose waits are awaited."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import os
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from concurrent.futures import Future
from typing import Any, ParamSpec, Self, get_type_hints

import seqwire
from seqwire import _profile
from seqwire._layers import checkpoint as _checkpoint
from seqwire._layers.part import Part
from seqwire._link import Link
from seqwire._link.waiting import arrival, finish_later, in_background, is_interruption
from seqwire._mode import Awaited, Later
from seqwire._recognize.stream import Searcher, search_options
from seqwire._shared.checks import reported_as
from seqwire.aio._opening import Opening
from seqwire.aio._recognize import Recognition, Streams

_P = ParamSpec("_P")


class Session(seqwire.Session[Awaited]):
    """A `seqwire.Session` whose methods that wait, and those of all that is made in it, return
    awaitables. Tasks may share it, and a failure is raised in each that lost commands to it."""

    def __init__(self, link: Link) -> None:
        super().__init__(link)
        link.serve_asyncio(_task_or_thread)
        self._streams = Streams(link.endpoint, link.revision)

    def __enter__(self) -> Self:
        raise TypeError("use `async with` on a session of seqwire.aio")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            if error is None:
                await finish_later(self._link.drain())
        except BaseException as raised:
            error = raised
            raise
        finally:
            await self._close(hurried=error is not None)

    def profile(self) -> contextlib.AbstractAsyncContextManager[seqwire.Profile]:  # type: ignore[override]
        """Measure each operation of the session during an `async with` block."""
        return self._profiling()

    @contextlib.asynccontextmanager
    async def _profiling(self) -> AsyncIterator[seqwire.Profile]:
        profile = _profile.start(self._link)
        try:
            yield profile
        except BaseException as error:
            await finish_later(_profile.stop(self._link, profile, is_interruption(error)))
            raise
        await finish_later(_profile.stop(self._link, profile))

    def recognize(  # type: ignore[override]
        self,
        model: str,
        *,
        decoder: Searcher | None = None,
        hotwords: Iterable[str] | None = None,
        nbest: int = 1,
    ) -> Opening[Recognition]:
        """Open a stream to one of the models that the server has loaded.

        With a `text.Decoder`, and the options of its `decode`, each transcript has a `segment`.
        """
        self._streams.check_open()
        search = search_options(self._link, decoder, hotwords, nbest)

        async def open_stream(_kept: object = decoder) -> Recognition:
            if search:
                await finish_later(self._link.drain())
            return await self._streams.open(model, search)

        return Opening(open_stream)

    async def close(self) -> None:  # type: ignore[override]
        """Free all that the session holds, and end its streams."""
        await self._close(hurried=False)

    async def _close(self, hurried: bool) -> None:
        await self._streams.close()
        await arrival(closing := in_background(lambda: self._link.close(hurried)))
        closing.result()


class _SessionOpening(Opening[Session]):
    async def __aexit__(self, *raised: object) -> None:
        await self._opened.__aexit__(*raised)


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
            opening = in_background(lambda: blocking(*args, **kwargs))
            try:
                await arrival(opening)
            except BaseException:
                opening.add_done_callback(_discard)
                raise
            return Session(opening.result()._link)

        return _SessionOpening(open_it)

    begin.__name__, begin.__doc__ = blocking.__name__, blocking.__doc__
    signature = inspect.signature(blocking, eval_str=True)
    vars(begin)["__signature__"] = signature.replace(return_annotation=Opening[Session])
    begin.__annotations__ = get_type_hints(blocking) | {"return": Opening[Session]}
    return begin


connect = _opener(seqwire.connect)
local = _opener(seqwire.local)


@reported_as("save")
def save(
    path: str | os.PathLike[str], *, metadata: Mapping[str, Any] | None = None, **parts: Part
) -> Later[None]:
    """As `seqwire.save`. The parts are saved as they are at this call."""
    return finish_later(_checkpoint.saving(path, metadata, parts))


@reported_as("load")
def load(path: str | os.PathLike[str], **parts: Part) -> Later[dict[str, Any]]:
    """As `seqwire.load`."""
    return finish_later(_checkpoint.loading(path, parts))
