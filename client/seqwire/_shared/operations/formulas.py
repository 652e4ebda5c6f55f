"""Operations that are one formula in NumPy. The CPU runs it as it stands, and a GPU compiles it.

Tensors and numbers are the formula's inputs. It may branch on texts only, which must come last.
Half-precision inputs are computed in float32.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import MAX_SIZE, Described, Shape, Sizes, Typed, invalid
from seqwire._shared.operations.parameters import OUT, Array, Number, Parameter, Result
from seqwire._shared.operations.primitives import Formula, Primitives
from seqwire._shared.operations.table import Arguments, enter, parameters_of

_F = TypeVar("_F", bound=Formula)
_PART = 4096  # Elements. A long reduction first takes parts of this length, side by side.

# The elementwise operations whose operands and result may all be floats of one type, by name.
FLOAT_FORMULAS: dict[str, Formula] = {}


def elementwise(dtype: str | None = None, **traits: Any) -> Callable[[_F], _F]:
    """Enter a formula for each element. Its tensors broadcast, and `dtype` is the result's.

    The operation also takes `out`, which it then fills in the place of a new result.
    """

    def decorate(formula: _F) -> _F:
        own = parameters_of(formula)
        tensors = [name for name, each in own.items() if each.kind == "tensor"]
        typed = [name for name in tensors if not own[name].own_type]
        parameters = own | {name: own[name]._replace(numbers=True) for name in typed}

        def rule(arguments: Arguments) -> list[Described | None]:
            shape = arguments[tensors[0]].shape
            for name in tensors[1:]:
                if (given := arguments[name].shape) != shape:
                    shape = checks.broadcast(f"{name}.shape", given, shape)
            common = _common_type(arguments, typed)
            return into(arguments["out"], Described(shape, dtype or common))

        split = _splitter(formula, own)
        if not dtype and all(n in typed and "float32" in p.dtypes for n, p in own.items()):
            FLOAT_FORMULAS[traits.get("name", formula.__name__)] = formula

        def definition(arguments: Arguments) -> None:
            (chosen, inputs), out = split(arguments), arguments["out"]
            target = arguments["result"] if out is None else out
            arguments["device"].elementwise(chosen, target, *inputs)

        enter(
            formula,
            parameters=parameters | {"out": OUT},
            results={"result": Result(dtype=dtype)},
            writes="out",
            rule=rule,
            definition=definition,
            **traits,
        )
        return formula

    return decorate


def into(out: Typed | None, result: Described) -> list[Described | None]:
    """What a rule returns, where the result is broadcast into `out` if there is one."""
    if out is None:
        return [result]
    checks.has_dtype("out", out, result.dtype)
    if not checks.broadcasts_to(result.shape, out.shape):
        raise invalid("out.shape", out.shape, f"one that {result.shape} broadcasts to")
    return [None]


def _common_type(arguments: Arguments, names: list[str]) -> str:
    """That of the tensors among those operands. The numbers among them must fit it."""
    numbers = [name for name in names if type(arguments[name]) is Number]
    if len(numbers) == len(names):
        raise invalid(names[0], "a number", f"a tensor, for at least one of {', '.join(names)}")
    dtype: str = next(arguments[name].dtype for name in names if name not in numbers)
    for name in numbers if dtype not in checks.FLOATS else ():
        checks.integer(name, arguments[name].array, *whole_numbers(dtype))
    return dtype


@functools.cache
def whole_numbers(dtype: str) -> tuple[int, int]:
    """The lowest and the highest `Number` beside tensors of that type. Kernels take a float64."""
    if dtype == "bool":
        return 0, 1
    return max(np.iinfo(dtype).min, -(2**53)), min(np.iinfo(dtype).max, 2**53)


def along_axis(formula: _F) -> _F:
    """Enter a formula for each element that may also reduce the last axis, keeping it.

    Its tensors are `SameShape`. The operation takes an `axis`, which the formula sees
    as the last.
    """
    split = _splitter(formula, parameters := parameters_of(formula))

    def rule(sizes: Sizes, axis: int) -> None:
        check_lines(sizes["*"], [checks.axis("axis", axis, sizes["*"])])

    def definition(arguments: Arguments) -> None:
        chosen, inputs = split(arguments)
        axis, out = arguments["axis"], arguments["result"].swapaxes(arguments["axis"], -1)
        inputs = [x if isinstance(x, int | float) else x.swapaxes(axis, -1) for x in inputs]
        if out.size:
            arguments["device"].lines(chosen, out, *inputs)

    given = parameters | {"axis": Parameter("integer", default=-1)}
    enter(
        formula, parameters=given, results={"result": Result("*")}, rule=rule, definition=definition
    )
    return formula


def reduction(empty: float | None, integers: str | None = None) -> Callable[[_F], _F]:
    """Enter a formula that reduces the last axis of `x`. It must be associative, like sum or max,
    since a long axis is reduced in parts.

    The operation takes `axes`, by default all, and `keepdims`.

    Args:
        empty: the result for no elements, or None to refuse them.
        integers: the result's type unless x is floating. By default it is x's.
    """

    def rule(x: Typed, axes: Shape | None, keepdims: bool) -> list[Described]:
        shape = reduced_shape(x, axes, keepdims, may_be_empty=empty is not None)
        return [Described(shape, x.dtype if x.dtype in checks.FLOATS else integers or x.dtype)]

    def decorate(formula: _F) -> _F:
        def definition(device: Primitives, result: Array, x: Array, axes: Shape | None) -> None:
            if x.size:
                reduce_lines(device, formula, result, in_parts(device, formula, as_lines(x, axes)))
            else:
                result.fill(empty or 0)

        given = parameters_of(formula) | {
            "axes": Parameter("integers", default=None),
            "keepdims": Parameter("flag", default=False),
        }
        enter(formula, parameters=given, rule=rule, definition=definition, scratch=one_copy)
        return formula

    return decorate


def reduced_shape(x: Typed, axes: Shape | None, keepdims: bool, may_be_empty: bool = True) -> Shape:
    check_lines(x.shape, gone := distinct_axes(x.shape, axes))
    if not (may_be_empty or all(x.shape[axis] for axis in gone)):
        raise invalid("x.shape", x.shape, "at least one element on each axis that is reduced")
    sizes = enumerate(x.shape)
    return tuple(1 if n in gone else size for n, size in sizes if keepdims or n not in gone)


def as_lines(x: Array, axes: Shape | None) -> Array:
    """With those axes as one, the last, and at least one before it. x is not empty."""
    gone = distinct_axes(x.shape, axes)
    kept = [n for n in range(x.ndim) if n not in gone]
    return x.transpose([*kept, *gone]).reshape(*[x.shape[n] for n in kept] or [1], -1)


def reduce_lines(device: Primitives, formula: Formula, result: Array, *inputs: Any) -> None:
    """The result is dense, with an element for each line of the first input."""
    device.lines(formula, result.reshape(*inputs[0].shape[:-1], 1), *inputs)


def is_long(lines: Array) -> bool:
    return bool(lines.shape[-1] > 16 * _PART)


def in_parts(device: Primitives, formula: Formula, lines: Array, *others: Any) -> Array:
    """Long lines, with each part reduced. `others` are numbers, or have one element for a line."""
    if not is_long(lines):
        return lines
    *shape, length = lines.shape
    whole = (length - 1) // _PART
    parts = device.xp.empty((*shape, whole + 1), "i8" if lines.dtype.kind in "biu" else "f8")
    head = lines[..., : whole * _PART].reshape(*shape, whole, _PART)
    for_head = (x if isinstance(x, int | float) else x[..., None] for x in others)
    device.lines(formula, parts[..., :whole, None], head, *for_head)
    device.lines(formula, parts[..., whole:], lines[..., whole * _PART :], *others)
    return parts


def check_lines(shape: Shape, axes: list[int]) -> None:
    length = math.prod(shape[axis] for axis in axes)
    if length and max(length, math.prod(shape) // length) > MAX_SIZE:
        raise invalid("x.shape", shape, f"at most {MAX_SIZE} lines, of at most so many elements")


def _splitter(
    formula: Formula, parameters: dict[str, Parameter]
) -> Callable[[Arguments], tuple[Formula, list[Any]]]:
    """What gives, for a call's arguments, the formula with its texts fixed and its inputs."""
    texts = [name for name, each in parameters.items() if each.kind == "text"]
    inputs = [name for name in parameters if name not in texts]

    def split(arguments: Arguments) -> tuple[Formula, list[Any]]:
        chosen = _with_texts(formula, *map(arguments.get, texts)) if texts else formula
        return chosen, [*map(arguments.get, inputs)]

    return split


@functools.cache  # A GPU keeps a kernel for each function.
def _with_texts(formula: Formula, *texts: str) -> Formula:
    return lambda *inputs: formula(*inputs, *texts)


def distinct_axes(shape: Shape, axes: Shape | None) -> list[int]:
    if axes is None:
        return list(range(len(shape)))
    found = sorted(checks.axis("axes", axis, shape) for axis in axes)
    if len({*found}) < len(found):
        raise invalid("axes", axes, "each axis at most once")
    return found


def one_copy(x: Typed, axes: Shape | None) -> int:
    """Several axes may need one, to become a single axis."""
    return checks.nbytes(x.shape, x.dtype) * (len(distinct_axes(x.shape, axes)) > 1)
