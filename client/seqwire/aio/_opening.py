"""What is opened by `await`, or by `async with`, which closes it again."""

from collections.abc import Awaitable, Callable, Generator
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class Opening(Generic[_T]):
    def __init__(self, open_it: Callable[[], Awaitable[_T]]) -> None:
        self._open = open_it
        self._opened: Any = None

    def __await__(self) -> Generator[Any, None, _T]:
        return self._open().__await__()

    async def __aenter__(self) -> _T:
        opened = self._opened = await self._open()
        return opened

    async def __aexit__(self, *_: object) -> None:
        await self._opened.close()
