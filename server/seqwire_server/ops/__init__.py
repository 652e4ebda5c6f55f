"""A command in, checked arguments out to a backend. The only place that distrusts input.

A handler has the name of its field in `Command`. It checks everything first, then computes, and
binds its results last, so that a refused command changes nothing. Importing a module of handlers
enters them in `HANDLERS`.
"""

from seqwire_server.ops import (  # noqa: F401
    ctc,
    feedforward,
    layers,
    matrices,
    optimizers,
    programs,
    rnn,
    structures,
    tensors,
)
from seqwire_server.ops.handler import HANDLERS, Answer, Handler
from seqwire_server.ops.scope import Scope
from seqwire_server.ops.values import Resource

__all__ = ["HANDLERS", "Answer", "Handler", "Resource", "Scope"]
