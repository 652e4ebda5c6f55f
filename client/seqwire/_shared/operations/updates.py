"""Updates of parameters: elementwise operations and norms, over lists of tensors."""

import functools
import math
from typing import Annotated, Any, TypeAlias

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import FLOATS, Described, Typed, invalid
from seqwire._shared.operations import activations, arithmetic, elementary, functions
from seqwire._shared.operations.formulas import FLOAT_FORMULAS, elementwise
from seqwire._shared.operations.matrix.members import identity
from seqwire._shared.operations.parameters import (
    Array,
    Floats,
    Mask,
    Parameter,
    Real,
    Result,
    choice,
)
from seqwire._shared.operations.primitives import Formula, Primitives
from seqwire._shared.operations.table import Arguments, names_of, operation

_List: TypeAlias = Annotated[Any, Parameter("tensors", None, FLOATS, own_type=True)]
SLOTS = "abcde"


@elementwise()
def lerp_square(a: Floats, b: Floats, weight: Floats) -> Array:
    """a + weight * (b * b - a): a running mean of squares."""
    return (1 - weight) * a + weight * b * b


@elementwise()
def add_over_root(a: Floats, b: Floats, c: Floats, scale: Floats, eps: Floats) -> Array:
    """a + scale * b / (sqrt(c) + eps): the step of Adam, Adagrad and RMSprop."""
    return a + scale * (b / (np.sqrt(c) + eps))


# Those of the modules named above, whichever others have been imported.
FORMULAS = {"copy": identity} | {
    name: formula
    for name, formula in sorted(FLOAT_FORMULAS.items())
    if formula.__module__
    in (__name__, activations.__name__, arithmetic.__name__, elementary.__name__)
}


def _check_for_each(arguments: Arguments) -> list[Described | None]:
    function, out, numbers = arguments["function"], arguments["out"], arguments["numbers"] or []
    slots = SLOTS[: len(names_of(FORMULAS[function]))]
    lists = {name: arguments[name] for name in ("out", *SLOTS) if arguments[name] is not None}
    if extra := [name for name in lists if name not in ("out", *slots)]:
        raise invalid(extra[0], "given", f"only the {len(slots)} operands of {function}")
    if not lists:
        raise invalid("out", "missing", "a list of tensors, there or among the operands")
    if len(numbers) != (left := sum(name not in lists for name in slots)):
        raise invalid("len(numbers)", len(numbers), f"{left}, for the operands that are left out")
    if (unless := arguments["unless"]) is not None and (unless.shape or out is None):
        raise invalid("unless", f"of shape {unless.shape}", "one with no axes, and beside out")

    first = next(iter(lists.values()))
    dtype = first[0].dtype
    for name, parts in lists.items():
        checks.integer(f"len({name})", len(parts), len(first), len(first))
        own = parts[0].dtype if function == "copy" else dtype
        for place, (part, like) in enumerate(zip(parts, first, strict=True)):
            if part.dtype != own or not checks.broadcasts_to(part.shape, like.shape):
                checks.matches(f"{name}[{place}]", part, like.shape, own)
    for place, each in enumerate(numbers):
        shape = (len(first),) if each.shape else ()
        checks.matches(f"numbers[{place}]", each, shape, checks.sum_dtype(dtype))
    if out is not None:
        return [None]
    size = sum(math.prod(part.shape) for part in first)
    return [Described(checks.valid_shape("result.shape", (size,)), dtype)]


@operation(results={"result": Result()}, writes="out", rule=_check_for_each, primitives_only=True)
def for_each(
    device: Primitives,
    result: Array,
    function: Annotated[str, choice(*FORMULAS)],
    a: _List = None,
    b: _List = None,
    c: _List = None,
    d: _List = None,
    e: _List = None,
    numbers: _List = None,
    unless: Mask = None,
    out: _List = None,
) -> None:
    """out[n] = function(a[n], b[n], ...) for each n, where the function is elementwise.

    Each operand that is left out is the next of `numbers`: one for all, or a vector with one for
    each n. They are float32, or float64 beside float64. Only "copy" may change the type. Where
    `unless` holds, nothing changes. Without `out`, the results have the shapes of the first list,
    and lie end to end in one vector.
    """
    formula, spare = FORMULAS[function], iter(numbers or ())
    given = [a, b, c, d, e][: len(names_of(formula))]
    if out is None:
        out, end = [], 0
        for like in next(filter(None, given)):
            out.append(result[end : (end := end + like.size)].reshape(like.shape))
    columns = [each or _for_each_of(next(spare), len(out)) for each in given]
    if unless is not None:
        formula, columns = _skippable(formula), [[unless] * len(out), out, *columns]
    device.each(formula, out, *columns)


def _for_each_of(numbers: Array, count: int) -> list[Array]:
    return [numbers[n, ...] for n in range(count)] if numbers.ndim else [numbers] * count


@functools.cache  # A GPU keeps a kernel for each function.
def _skippable(formula: Formula) -> Formula:
    return lambda skips, old, *inputs: np.where(skips, old, formula(*inputs))


def _square(x: Array, order: Array) -> Array:
    return x * x


def _magnitude(x: Array, order: Array) -> Array:
    return np.abs(x)


def _power(x: Array, order: Array) -> Array:
    return functions.power(np.abs(x), order)


def _check_norms(parts: list[Typed], order: float) -> list[Described]:
    if not order > 0:
        raise invalid("order", order, "a number above 0, or infinity")
    return [Described((len(parts),), checks.sum_dtype(parts[0].dtype))]


def _norms_scratch(parts: list[Typed]) -> int:
    """Partial results."""
    return sum(checks.nbytes(x.shape, x.dtype) // 64 + 1024 for x in parts)


@operation(rule=_check_norms, scratch=_norms_scratch, primitives_only=True)
def norms(
    device: Primitives,
    result: Array,
    parts: Annotated[Any, Parameter("tensors", None, FLOATS)],
    order: Real = 2.0,
) -> None:
    """Each tensor's p-norm over all its elements, as a vector of float32, or float64 for that."""
    formula = {1.0: _magnitude, 2.0: _square, math.inf: _magnitude}.get(order, _power)
    totals = device.empty((len(parts),), np.float64)
    device.totals("max" if order == math.inf else "sum", formula, totals, parts, order)
    device.elementwise(arithmetic.power, result, totals, 1 / order or 1.0)
