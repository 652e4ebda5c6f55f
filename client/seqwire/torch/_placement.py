"""Which session does the work."""

import copy
import os
from collections.abc import Callable
from typing import Any, Self

import torch
from torch.nn.utils.parametrize import is_parametrized

from seqwire._session.connect import connect
from seqwire._session.session import Session, link_of
from seqwire._shared.checks import invalid, unsupported
from seqwire.torch._transforms import refuse_script

FORMAT_VERSION = 1  # Of a pickled module.
_FORMAT_KEY = "seqwire_format_version"

_defaults: dict[tuple[int, str | None], Session] = {}  # By process and $SEQWIRE_ADDRESS.


class Placement:
    """A given session, or else the default one. A deep copy keeps the choice."""

    def __init__(self, session: Session | None = None) -> None:
        if session is not None and link_of(session, "session").for_asyncio:
            expected = "a blocking one, from seqwire.connect or seqwire.local"
            raise invalid("session", "one of seqwire.aio", expected)
        self._given = session

    def __deepcopy__(self, memo: object) -> Self:
        return type(self)(self._given)

    @property
    def session(self) -> Session:
        return self._given or _default()


class Placed(torch.nn.Module):
    """A module with a placement, which its copies keep and its pickles leave out."""

    _placement: Placement
    _new_placement: Callable[[], Placement] = Placement
    # Tracing a model that has a `torch.jit.export` method would compile the attribute's class.
    __jit_ignored_attributes__ = ("_placement",)

    def _public_name(self) -> str:
        raise NotImplementedError

    def __setattr__(self, name: str, value: Any) -> None:
        # Scripting sets this on each module that it compiles. Its `__prepare_scriptable__` hook
        # would also reach the modules that a model tells it to ignore.
        if name == "__overloads__" and not torch._jit_internal.is_ignored_fn(self.forward):
            refuse_script(self._public_name())
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), _FORMAT_KEY: FORMAT_VERSION}
        del state["_placement"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (version := state.pop(_FORMAT_KEY, None)) != FORMAT_VERSION:
            expected = f"version {FORMAT_VERSION}; a newer seqwire may read it"
            raise unsupported("the pickled module", f"of format version {version}", expected)
        super().__setstate__(state)
        self._placement = self._new_placement()

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        twin.__setstate__(self.__getstate__())
        twin._placement = self._placement
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = type(self).__new__(type(self))
        if is_parametrized(self):  # PyTorch refuses its `__getstate__`.
            vars(twin).update(copy.deepcopy(vars(self), memo))
        else:
            twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
            twin._placement = copy.deepcopy(self._placement, memo)
        return twin


def _default() -> Session:
    """Connect at first use, and again after a session has ended: it held only copies."""
    address = os.environ.get("SEQWIRE_ADDRESS")
    key = os.getpid(), address
    if (session := _defaults.get(key)) is None:
        session = _defaults[key] = connect(address)
        session._link.after_end(lambda: _defaults.pop(key, None))
    return session
