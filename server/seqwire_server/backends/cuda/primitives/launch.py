"""A planned launch of a formula's kernel, and its arguments."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from seqwire._shared.checks import Shape
from seqwire._shared.operations.parameters import Array
from seqwire._shared.operations.primitives import Formula
from seqwire_server.backends.cuda.primitives.tracing import trace
from seqwire_server.backends.cuda.sources import C_NAMES, source
from seqwire_server.backends.interface import NUMPY_DTYPES

C_TYPES = {NUMPY_DTYPES[name]: c_name for name, c_name in C_NAMES.items()}
_SINGLE = frozenset(["Half", "BFloat", "float"])
_NUMBERS = int, float

Form = tuple[Any, Shape, Shape] | None  # An array's type, shape and strides. None for a number.


class Variant(NamedTuple):
    """All that decides a kernel's code.

    Attributes:
        inputs: the C++ type of each of the formula's arguments, or None for one that the kernel
            provides itself.
    """

    file: str
    formula: Formula
    inputs: tuple[str | None, ...]
    macros: tuple[tuple[str, object], ...]

    def source(self) -> str:
        code = trace(self.formula, tuple(kind == "Scalar" for kind in self.inputs))
        given = [(f"x{index}", kind) for index, kind in enumerate(self.inputs) if kind]
        load = "[[maybe_unused]] const auto {0} = arguments.{0}.load(place);"
        return source(
            self.file,
            **dict(self.macros),
            INPUTS=" ".join(f"{kind} {name};" for name, kind in given),
            LOADS=" ".join(load.format(name) for name, _ in given),
            REDUCTIONS=code.reductions,
            FORMULA=code.formula,
        )


class Launch(NamedTuple):
    """
    Attributes:
        fields: those of the kernel's struct: ints, floats, arrays, and None for a null pointer.
    """

    variant: Variant
    blocks: int
    threads: int
    fields: list[Any]
    shared_bytes: int = 0

    def layout(self) -> str:
        """The struct's format."""
        return "".join(["d" if type(field) is float else "q" for field in self.fields])


def variant(file: str, formula: Formula, inputs: list[Any], **macros: object) -> Variant:
    return Variant(file, formula, tuple(inputs), tuple(macros.items()))


def forms_of(values: Iterable[Any]) -> list[Form]:
    return [None if isinstance(x, _NUMBERS) else (x.dtype, x.shape, x.strides) for x in values]


def with_steps(values: Iterable[Any], every: Iterable[list[int]]) -> list[Any]:
    """Fields for each array with its steps, and for each number, which has none."""
    fields: list[Any] = []
    for value, own in zip(values, every, strict=True):
        fields += (value, *own) if own else (float(value),)
    return fields


def c_type(array: Array) -> str:
    return C_TYPES[array.dtype]


def computed_as(*dtypes: Any) -> str:
    """The C++ type in which to compute with arrays of those types."""
    names = {C_TYPES[dtype] for dtype in dtypes}
    return "double" if "double" in names else "float" if names & _SINGLE else "i64"


def steps(array: Array) -> list[int]:
    return steps_of_form(array.dtype, array.shape, array.strides)


def steps_of_form(dtype: Any, shape: Shape, strides: Shape) -> list[int]:
    """Strides in elements. That of an axis of size 1 is 0, so that it broadcasts."""
    item = dtype.itemsize
    return [stride // item if size > 1 else 0 for size, stride in zip(shape, strides, strict=True)]


def is_finer(stride: int, other: int) -> bool:
    """Whether an axis moves through memory in smaller steps than another, which may not move."""
    return stride != 0 and (other == 0 or abs(stride) < abs(other))


def log2_above(count: int) -> int:
    """The exponent of the least power of two that is at least `count`."""
    return max(count - 1, 0).bit_length()
