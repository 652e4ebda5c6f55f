"""Checks of single arguments, and the one wording of their errors."""

import contextlib
import functools
import itertools
import math
import numbers
import operator
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, ParamSpec, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqwire.errors import InvalidArgumentError, SeqwireError, UnsupportedError

Shape = tuple[int, ...]
Sizes = dict[str, Any]  # What each letter of a shape stands for. See `fit`.

FLOATS = ("float16", "bfloat16", "float32", "float64")
PRECISIONS = ("float32", "float64")  # Of matrix members and parameters.
INTEGERS = ("int32", "int64")
NUMBERS = (*FLOATS, *INTEGERS)
NARROW_INTEGERS = ("uint8", "int8", "int16")  # For storing: arithmetic needs a wider type.
DTYPES = (*NUMBERS, "bool", *NARROW_INTEGERS)
ITEM_BYTES = dict(zip(DTYPES, (2, 2, 4, 8, 4, 8, 1, 1, 1, 2), strict=True))

MAX_RANK = 8
MAX_PARTS = 10_000  # Tensors in one argument. It keeps a call within one message.
MAX_ELEMENTS = 2**48
MAX_EMPTY_AXIS = 2**20  # An empty tensor passes every quota, yet its other axes can cost work.
MAX_SIZE = 2**31 - 1  # Of a feature, a vocabulary or a label sequence.

_P = ParamSpec("_P")
_R = TypeVar("_R")
_E = TypeVar("_E", bound=SeqwireError)


class Typed(Protocol):
    """What the rules see of a tensor, on either side of the wire."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> str: ...


class Described(NamedTuple):
    """Stands in for a tensor that does not exist."""

    shape: Shape
    dtype: str


def fault(kind: type[_E], argument: str, got: object, expected: str, code: str | None = None) -> _E:
    shown = str(got) if len(str(got)) <= 200 else f"{str(got)[:200]}..."
    message = f"{argument} is {shown}; expected {expected}"
    return kind(message, code=code, argument=argument, got=shown, expected=expected)


def invalid(
    argument: str, got: object, expected: str, code: str | None = None
) -> InvalidArgumentError:
    return fault(InvalidArgumentError, argument, got, expected, code)


def unsupported(argument: str, got: object, expected: str) -> UnsupportedError:
    return fault(UnsupportedError, argument, got, expected)


def reported_as(name: str) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Name the operation in the errors that a function's own checks raise."""

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        @functools.wraps(function)
        def named(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            try:
                return function(*args, **kwargs)
            except SeqwireError as error:
                error.operation = error.operation or name
                raise

        return named

    return decorate


def integer(name: str, value: Any, low: int, high: int = MAX_SIZE) -> int:
    try:
        if low <= (whole := operator.index(value)) <= high:
            return whole
    except TypeError:
        pass
    raise invalid(name, repr(value), f"an integer from {low} to {high}")


def number(name: str, value: object, high: float = math.inf, *, closed: bool = False) -> float:
    """Check a real number in [0, high), or in [0, high] if `closed`."""
    if type(value) is float and 0 <= value < high:
        return value
    real = float(value) if isinstance(value, numbers.Real) else math.nan
    if not (0 <= real < high or (closed and real == high)):
        raise invalid(name, repr(value), f"a number in [0, {high:g}{']' if closed else ')'}")
    return real


def flag(name: str, value: object) -> bool:
    if type(value) is bool:
        return value
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise invalid(name, repr(value), "True or False")
    return bool(value)


def choice(name: str, value: object, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise invalid(name, repr(value), " or ".join(map(repr, options)))
    return value


def dtype_name(value: object, options: Collection[str] = ITEM_BYTES) -> str:
    """Check a data type, given by name or as NumPy's."""
    if isinstance(value, np.dtype | type):
        with contextlib.suppress(TypeError):  # An abstract type, such as np.floating.
            value = np.dtype(value).name
    return choice("dtype", value, options)


def sum_dtype(dtype: str) -> str:
    """The type of the sums, parameters and losses that go with activations of `dtype`."""
    return "float64" if dtype == "float64" else "float32"


def nbytes(shape: Shape, dtype: str) -> int:
    return math.prod(shape) * ITEM_BYTES[dtype]


def valid_shape(name: str, shape: Shape) -> Shape:
    if shape and len(shape) <= MAX_RANK and min(shape) > 0 and math.prod(shape) <= MAX_ELEMENTS:
        return shape
    if len(shape) > MAX_RANK:
        raise invalid(name, shape, f"at most {MAX_RANK} axes")
    if shape and min(shape) < 0:
        raise invalid(name, shape, "no negative size")
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise invalid(name, shape, "at most 2**48 elements")
    if 0 in shape and max(shape) > MAX_EMPTY_AXIS:
        raise invalid(name, shape, "no axis longer than 2**20 in an empty tensor")
    return shape


def as_sizes(name: str, *given: Any) -> Shape:
    """Read integers that come one by one or in one sequence."""
    sizes = given[0] if len(given) == 1 and np.iterable(given[0]) else given
    return tuple(integer(name, size, -MAX_ELEMENTS, MAX_ELEMENTS) for size in sizes)


def axis(name: str, value: object, shape: Shape) -> int:
    """An axis of that shape, where a negative one counts from the last."""
    if not shape:
        raise invalid(name, value, "a tensor with at least one axis")
    return integer(name, value, -len(shape), len(shape) - 1) % len(shape)


def broadcast(name: str, shape: Shape, other: Shape) -> Shape:
    """The shape that two broadcast to, by NumPy's rule."""
    if shape == other or not other:
        return shape
    pairs = list(itertools.zip_longest(shape[::-1], other[::-1], fillvalue=1))[::-1]
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        raise invalid(name, shape, f"one that broadcasts with {other}")
    return valid_shape("result.shape", tuple(b if a == 1 else a for a, b in pairs))


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return shape == target or (len(shape) <= len(target) and all(n in (1, to) for n, to in pairs))


def expands_to(name: str, tensor: Typed, target: Shape) -> None:
    if not broadcasts_to(tensor.shape, target):
        raise invalid(f"{name}.shape", tensor.shape, f"one that broadcasts to {target}")


def is_beyond(numbers: NDArray[np.int64], high: int) -> bool:
    """Whether any is outside 0 to `high`."""
    unsigned = numbers.view(np.uint64)  # A negative one looks huge.
    # On a short array, argmax takes a third of the time of max.
    return bool(unsigned.size) and unsigned.item(unsigned.argmax()) > high


def within(name: str, numbers: NDArray[np.int64], high: int, what: str) -> NDArray[np.int64]:
    """Check that each number is from 0 to `high`."""
    if is_beyond(numbers, high):
        place = np.argwhere((numbers < 0) | (numbers > high))[0]
        where = "".join(f"[{index}]" for index in place)
        raise invalid(name + where, numbers[tuple(place)], f"0 to {high}, {what}")
    return numbers


def frame_counts(
    name: str, given: NDArray[np.int64] | None, frames: int, batch: int
) -> NDArray[np.int64]:
    if given is None:
        return np.full(batch, frames, np.int64)
    return within(name, given, frames, "the number of frames in x")


def has_dtype(name: str, tensor: Typed, *options: str) -> None:
    if tensor.dtype not in options:
        raise invalid(f"{name}.dtype", tensor.dtype, " or ".join(options))


def matches(name: str, tensor: Typed, shape: Shape, *dtypes: str) -> None:
    if tensor.dtype not in dtypes or tensor.shape != shape:
        has_dtype(name, tensor, *dtypes)
        raise invalid(f"{name}.shape", tensor.shape, str(shape))


def frames_and_batch(x: Typed, batch_first: bool, width: str) -> tuple[int, int]:
    """Check that `x` is a batch of sequences, and return its numbers of frames and sequences."""
    if len(shape := x.shape) != 3:
        axes = "batch, frames" if batch_first else "frames, batch"
        raise invalid("x.shape", shape, f"three axes: ({axes}, {width})")
    return (shape[1], shape[0]) if batch_first else (shape[0], shape[1])


def fit(name: str, shape: Shape, axes: str, sizes: Sizes) -> None:
    """Check a shape against its letters, and note the sizes of those that are new."""
    given: tuple[Any, ...] = shape
    if "*" in axes and (lead := len(shape) - len(axes) + 1) >= 0:
        given = shape[:lead], *shape[lead:]
    if len(given) == len(axes):
        for index, axis in enumerate(axes):
            size = given[index]
            if size != (2 if axis == "2" else sizes.setdefault(axis, size)):
                break
            if axis != "*" and size > MAX_SIZE:
                raise invalid(f"{name}.shape", shape, f"at most {MAX_SIZE} on each axis")
        else:
            return
    wanted = ", ".join(map(str, sized(axes, {"*": ("...",)} | sizes)))
    raise invalid(f"{name}.shape", shape, f"({wanted}{',' * (',' not in wanted)})")


def sized(axes: str, sizes: Sizes) -> Shape:
    shape = [2 if axis == "2" else sizes.get(axis, "any") for axis in axes]
    return (*sizes["*"], *shape[1:]) if axes[:1] == "*" else tuple(shape)
