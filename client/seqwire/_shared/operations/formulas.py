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
from seqwire._shared.operations.reducing import reduce, reduction_scratch
from seqwire._shared.operations.table import Arguments, enter, parameters_of

_F = TypeVar("_F", bound=Formula)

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
            (chosen, names), out = split(arguments), arguments["out"]
            target = arguments["result"] if out is None else out
            arguments["device"].elementwise(chosen, target, *map(arguments.get, names))

        enter(
            formula,
            parameters=parameters | {"out": OUT},
            results={"result": Result(dtype=dtype)},
            writes="out",
            rule=rule,
            definition=definition,
            formula=split,
            primitives_only=True,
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
        chosen, names = split(arguments)
        inputs = [arguments[name] for name in names]
        axis, out = arguments["axis"], arguments["result"].swapaxes(arguments["axis"], -1)
        inputs = [x if isinstance(x, int | float) else x.swapaxes(axis, -1) for x in inputs]
        if out.size:
            arguments["device"].lines(chosen, out, *inputs)

    given = parameters | {"axis": Parameter("integer", default=-1)}
    traits = {"rule": rule, "definition": definition, "primitives_only": True}
    enter(formula, parameters=given, results={"result": Result("*")}, **traits)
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
                reduce(device, formula, with_axes(result, x, axes), x)
            else:
                result.fill(empty or 0)

        given = parameters_of(formula) | {
            "axes": Parameter("integers", default=None),
            "keepdims": Parameter("flag", default=False),
        }
        traits = {"rule": rule, "definition": definition, "primitives_only": True}
        enter(formula, parameters=given, scratch=reduction_scratch, **traits)
        return formula

    return decorate


def reduced_shape(x: Typed, axes: Shape | None, keepdims: bool, may_be_empty: bool = True) -> Shape:
    check_lines(x.shape, gone := distinct_axes(x.shape, axes))
    if not (may_be_empty or all(x.shape[axis] for axis in gone)):
        raise invalid("x.shape", x.shape, "at least one element on each axis that is reduced")
    sizes = enumerate(x.shape)
    return tuple(1 if n in gone else size for n, size in sizes if keepdims or n not in gone)


def with_axes(result: Array, x: Array, axes: Shape | None) -> Array:
    """A dense result with x's axes, and 1 for each of those."""
    gone = distinct_axes(x.shape, axes)
    return result.reshape([1 if n in gone else size for n, size in enumerate(x.shape)])


def check_lines(shape: Shape, axes: list[int]) -> None:
    length = math.prod(shape[axis] for axis in axes)
    if length and max(length, math.prod(shape) // length) > MAX_SIZE:
        raise invalid("x.shape", shape, f"at most {MAX_SIZE} lines, of at most so many elements")


def _splitter(
    formula: Formula, parameters: dict[str, Parameter]
) -> Callable[[Arguments], tuple[Formula, list[str]]]:
    """What gives, for a call, the formula with its texts fixed, and its inputs' names."""
    texts = [name for name, each in parameters.items() if each.kind == "text"]
    inputs = [name for name in parameters if name not in texts]

    def split(arguments: Arguments) -> tuple[Formula, list[str]]:
        chosen = _with_texts(formula, *map(arguments.get, texts)) if texts else formula
        return chosen, inputs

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
