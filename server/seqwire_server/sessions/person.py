"""Whom limits and turns apply to."""

from contextvars import ContextVar
from dataclasses import dataclass, field

from seqwire_server.objects.memory import Account


@dataclass(eq=False)
class Person:
    """All callers whose tokens have one name. Without tokens, each session is one, with no name.

    Attributes:
        memory: the parent of its sessions' accounts.
        weight: its share of a busy device, against others'. A new tokens file may change it.
        device_seconds: how long its work has had the device.
        open: how many "sessions" and "streams" it has.
        limits: how many of each it may have.
    """

    name: str
    memory: Account
    weight: float = 1.0
    device_seconds: float = 0.0
    open: dict[str, int] = field(default_factory=lambda: {"sessions": 0, "streams": 0})
    limits: dict[str, int] = field(default_factory=dict)


# Whose call the present task serves, on a server with tokens.
present_person: ContextVar[Person | None] = ContextVar("person", default=None)
