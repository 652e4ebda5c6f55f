"""Which session does the work."""

import os
from typing import Any, Self

from seqwire._connect import connect
from seqwire._rules.checks import invalid
from seqwire._session import Session, link_of

_defaults: dict[str | None, Session] = {}  # By $SEQWIRE_ADDRESS.


class Placement:
    """A given session, or else the default one. A deep copy keeps the choice; a pickle cannot."""

    def __init__(self, session: Session | None = None) -> None:
        if session is not None and link_of(session, "session").for_asyncio:
            expected = "a blocking one, from seqwire.connect or seqwire.local"
            raise invalid("session", "one of seqwire.aio", expected)
        self._given = session

    def __deepcopy__(self, memo: object) -> Self:
        return type(self)(self._given)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    @property
    def session(self) -> Session:
        return self._given or _default()


def _default() -> Session:
    """Connect at first use, and again after a session has ended: it held only copies."""
    address = os.environ.get("SEQWIRE_ADDRESS")
    if (session := _defaults.get(address)) is None:
        session = _defaults[address] = connect(address)
        session._link.after_end(lambda: _defaults.pop(address, None))
    return session
