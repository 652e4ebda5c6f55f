"""A handler for each field of `Command`, of the same name. Importing a module enters its handlers.

A handler checks everything first and binds its results last, so a refused command changes nothing.
"""

from seqwire_server.commands import (  # noqa: F401
    calls,
    ctc,
    layers,
    models,
    optimizers,
    programs,
    routines,
    structures,
    text,
    transfers,
)
from seqwire_server.commands.handler import HANDLERS, Answer, Handler

__all__ = ["HANDLERS", "Answer", "Handler"]
