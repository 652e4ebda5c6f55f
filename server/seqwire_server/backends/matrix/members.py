"""The table of members, and the ways into it."""

import inspect
from collections.abc import Callable
from operator import itemgetter
from typing import Any, TypeAlias, TypeVar

from seqwire._shared.rules.matrices import SIGNATURES
from seqwire_server.backends.matrix.engine import Array, Formula, MatrixEngine

# A call's checked arguments by name. Beside the member's own there are `engine`, `t` for the
# matrix itself, and where they apply `result`, `fast`, and `random` for the session's sequence.
Call: TypeAlias = dict[str, Any]

MEMBERS: dict[tuple[str, int], Callable[[Call], None]] = {}

_F = TypeVar("_F", bound=Callable[..., Any])


def procedure(function: _F, name: str = "") -> _F:
    """Enter a function of `engine` and of whichever other arguments it names."""
    names = list(inspect.signature(function).parameters)
    pick = itemgetter(*names)
    name = name or function.__name__
    for key, signature in SIGNATURES.items():
        if key[0] == name and set(signature.parameters) == set(names) & _PARAMETERS[name]:
            MEMBERS[key] = lambda call: function(*pick(call))
    return function


def overload_of(name: str) -> Callable[[_F], _F]:
    return lambda function: procedure(function, name)


def also_in_place(function: _F) -> _F:
    """Enter the twin of a member that applies it to the matrix itself."""
    ((name, count),) = (key for key in SIGNATURES if key[0] == function.__name__)
    run = MEMBERS[name, count]
    MEMBERS[f"apply_{name}", count - 1] = lambda call: run(call | {"src": call["t"]})
    return function


def elementwise(formula: _F) -> _F:
    """Enter a formula for each element of the matrix, or of the result if the member has one."""
    return _enter(formula, lambda engine: engine.map)


def rowwise(formula: _F) -> _F:
    """Enter a formula that also reduces rows."""
    return _enter(formula, lambda engine: engine.lines)


def _enter(formula: _F, primitive: Callable[[MatrixEngine], Callable[..., None]]) -> _F:
    ((key, signature),) = (each for each in SIGNATURES.items() if each[0][0] == formula.__name__)
    axes = {name: parameter.axes for name, parameter in signature.parameters.items()}
    inputs = [(name, _TURNS.get(axes.get(name, ""))) for name in _names(formula)]
    blends = "beta" in signature.scalars

    def run(call: Call) -> None:
        out = call["result" if signature.result else "t"]
        if blends and call["beta"] == 0:
            call = call | {"t": 0.0}
        if out.size:
            values = [call[name][turn] if turn else call[name] for name, turn in inputs]
            primitive(call["engine"])(formula, out, *values)

    MEMBERS[key] = run
    return formula


def _names(formula: Formula) -> list[str]:
    return list(inspect.signature(formula).parameters)


# A vector with an element for each row stands upright, and one for each column lies flat.
_TURNS = {"R": (slice(None), None), "C": (None, slice(None))}
_PARAMETERS: dict[str, set[str]] = {}
for (_name, _), _signature in SIGNATURES.items():
    _PARAMETERS.setdefault(_name, set()).update(_signature.parameters)


# Formulas that many members share.


def identity(x: Array) -> Array:
    return x


def taken(t: Array, x: Array) -> Array:
    return x


def scaled(t: Array, x: Array, alpha: Array) -> Array:
    return alpha * x


def added(t: Array, x: Array, alpha: Array) -> Array:
    return t + alpha * x


def blended(t: Array, x: Array, alpha: Array, beta: Array) -> Array:
    return beta * t + alpha * x


def times(t: Array, x: Array) -> Array:
    return t * x


def line_max(x: Array) -> Array:
    return x.max(-1, keepdims=True)


def unless_overwritten(t: Array, beta: float) -> "Array | float":
    """What stands for the old values beside `beta`: with 0, not even a NaN may survive."""
    return t if beta else 0.0
