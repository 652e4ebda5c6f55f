"""The types of members' parameters, and the ways to enter a member in the table.

`self` is the matrix, which has R rows and C columns. A member writes it, unless it says otherwise.
"""

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias, TypeVar

from seqwire._shared.checks import PRECISIONS
from seqwire._shared.operations.parameters import REQUIRED, Array, Parameter, Result
from seqwire._shared.operations.primitives import Formula
from seqwire._shared.operations.table import (
    TABLE,
    Arguments,
    Operation,
    enter,
    names_of,
    parameters_of,
)

# By label and number of required arguments, which is how methods and MatrixCall name a member.
MEMBERS: dict[tuple[str, int], Operation] = {}

_F = TypeVar("_F", bound=Callable[..., Any])


def dense(axes: str, kind: str = "tensor", own_type: bool = False) -> Parameter:
    return Parameter(kind, axes, PRECISIONS, own_type)


RC: TypeAlias = Annotated[Array, dense("RC")]
RR: TypeAlias = Annotated[Array, dense("RR")]
RK: TypeAlias = Annotated[Array, dense("RK")]
KC: TypeAlias = Annotated[Array, dense("KC")]
R: TypeAlias = Annotated[Array, dense("R")]
C: TypeAlias = Annotated[Array, dense("C")]
N: TypeAlias = Annotated[Array, dense("N")]
Scale: TypeAlias = Annotated[Any, Parameter("real", default=1.0)]


def member(name: str = "", gives: Result | None = None, **traits: Any) -> Callable[[_F], _F]:
    """Enter a definition, as `operation` does. `name` is the member's, if not the function's.

    `also` maps the names of further members to the parameters in which they differ.
    """
    others = traits.pop("also", {})

    def decorate(function: _F) -> _F:
        own = {"self": dense("RC")} | parameters_of(function) | traits.pop("parameters", {})
        _enter(function, name or function.__name__, gives, parameters=own, **traits)
        for other, changed in others.items():
            _enter(function, other, gives, parameters=own | changed, **traits)
        return function

    return decorate


def formula(lines: bool = False, in_place: bool = False, **traits: Any) -> Callable[[_F], _F]:
    """Enter a formula for each element of the matrix, or of the result if the member has one.

    Args:
        lines: the formula also reduces rows.
        in_place: also enter "apply_MEMBER", whose `src` is the matrix itself.
    """

    def decorate(function: _F) -> _F:
        names, out = names_of(function), "result" if "gives" in traits else "self"
        member(definition=_applying(function, names, out, lines), **traits)(function)
        if in_place:
            own = {"self": dense("RC")} | parameters_of(function)
            del own["src"]
            definition = _applying(function, ("self", *names[1:]), out, lines)
            name = f"apply_{function.__name__}"
            _enter(function, name, None, parameters=own, definition=definition, **traits)
        return function

    return decorate


def _enter(function: Formula, label: str, gives: Result | None, **traits: Any) -> None:
    is_overload = f"matrix.{label}" in TABLE
    name = f"matrix.{function.__name__ if is_overload else label}"
    traits = {"writes": "self", "results": {"result": gives} if gives else {}} | traits
    enter(function, name=name, label=label, doc="", primitives_only=True, **traits)
    MEMBERS[label, len(positional(TABLE[name]))] = TABLE[name]


def positional(operation: Operation) -> list[str]:
    """A member's arguments in Kaldi's order, without the matrix and the options."""
    return [name for name, each in operation.parameters.items() if each.default is REQUIRED][1:]


def _applying(function: Formula, names: tuple[str, ...], out: str, lines: bool) -> Formula:
    parameters = parameters_of(function)
    # A vector with an element for each row becomes a column, and one for each column a row.
    shapings = {"R": (slice(None), None), "C": (None, slice(None))}
    inputs = [(n, shapings.get(parameters.get(n, dense("")).axes or "")) for n in names]
    blends = "beta" in parameters and parameters["beta"].kind == "real"

    def definition(arguments: Arguments) -> None:
        if (target := arguments[out]).size:
            if blends and arguments["beta"] == 0:
                arguments = arguments | {"self": 0.0}
            values = [arguments[name][key] if key else arguments[name] for name, key in inputs]
            device = arguments["device"]
            (device.lines if lines else device.map)(function, target, *values)

    return definition


def divides(part: int, whole: int) -> bool:
    return whole % part == 0 if part and whole else part == whole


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
