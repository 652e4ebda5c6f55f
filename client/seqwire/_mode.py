"""Tells type checkers whether an object's session blocks or is awaited.

Every class that a session makes has a last type parameter, which is `Blocking` unless given. None
of this has any effect on a running program.
"""

import types
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

_T = TypeVar("_T")
Later: TypeAlias = Coroutine[Any, Any, _T]


class Blocking:
    """The mode of `seqwire.connect` and `seqwire.local`."""


class Awaited(Blocking):
    """The mode of `seqwire.aio`. `Tensor[Awaited]` is a tensor whose reads are awaited.

    It is a subtype, so that code which only queues work takes objects of both modes.
    """


if TYPE_CHECKING:
    import typing_extensions  # Type checkers bring it. Python 3.13 is the first with defaults.

    Mode = typing_extensions.TypeVar("Mode", bound=Blocking, default=Blocking, covariant=True)

    class HasMode(Generic[Mode]):
        __slots__ = ()

else:
    Mode = TypeVar("Mode")

    class HasMode:
        __slots__ = ()
        __class_getitem__ = classmethod(types.GenericAlias)
