"""The tensors of a graph, for inputs of known shapes: each is an operation on earlier ones.

Making a value computes nothing, unless it is a small constant, as shapes are.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.checks import FLOATS, NARROW_INTEGERS, Described, Shape, invalid
from seqwire._shared.operations import TABLE
from seqwire._shared.operations.formulas import check_lines
from seqwire_server.backends import NUMPY_DTYPES
from seqwire_server.onnx.folding import FOLDED, VIEWS, compute, named_arguments

MAX_LITERAL = 256  # Elements of a constant that is computed at once.
MAX_GROWTH = 1 << 16  # Elements of a constant that is larger than all that it is made from.

_serials = itertools.count()


class Value:
    """
    Attributes:
        op: a name from the table, or one of these:
            "input" and "weight"; "literal", which has `data`; "result", for a call's later results;
            the `VIEWS`; "total" and "average", which keep their axes and give float32 or wider.
        serial: greater than those of its inputs.
        extent: for a constant, the elements of all weights and literals that it comes from, or
            its own if it has more and is no view. None for a value that each run computes.
    """

    def __init__(
        self, op: str, inputs: Sequence["Value"], shape: Shape, dtype: str, /, **attributes: Any
    ) -> None:
        self.op, self.inputs, self.attributes = op, tuple(inputs), attributes
        self.shape, self.dtype = checks.valid_shape("a shape", shape), dtype
        if not all(type(size) is int for size in shape):
            raise invalid("a shape", shape, "integers")
        self._viewed: Value | None = inputs[0].source if op in VIEWS else None
        self.size, self.serial = math.prod(shape), next(_serials)
        self.data: NDArray[Any] | None = None
        self.extent = self.size if op in ("literal", "weight") else self._folded_extent()
        if op in FOLDED and self.size <= MAX_LITERAL:
            arrays: list[Any] = [each.data for each in inputs]
            if all(each is not None for each in arrays):
                self.data = compute(op, attributes, arrays, Described(shape, dtype))
                self.op, self.inputs, self.attributes, self.extent = "literal", (), {}, self.size
                self._viewed = None

    def _folded_extent(self) -> int | None:
        """Folding must not make much of little, so a large result of small operands is left."""
        extents: list[Any] = [each.extent for each in self.inputs]
        if self.op not in FOLDED or None in extents:
            return None
        if self.op in VIEWS:
            return int(extents[0])
        distinct = {each.source: each.extent or 0 for each in self.inputs}
        largest = max([self.size, *(each.size for each in self.inputs)])
        limit = sum(distinct.values()) if self.op == "concatenate" else max(extents, default=0)
        return self.size if largest <= max(limit, MAX_GROWTH) else None

    @property
    def is_constant(self) -> bool:
        return self.extent is not None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def number(self) -> Any:
        """That of a literal with one element, and otherwise None."""
        return self.data.item() if self.data is not None and self.size == 1 else None

    @property
    def source(self) -> "Value":
        """What it is a view of, or itself."""
        return self._viewed or self

    def remade(self, inputs: Sequence["Value"], dtype: str = "") -> "Value":
        """The same operation on other inputs of the same shapes."""
        if tuple(inputs) == self.inputs and dtype in ("", self.dtype):
            return self
        return Value(self.op, inputs, self.shape, dtype or self.dtype, **self.attributes)

    def operand(self, name: str) -> "Value | None":
        """That of a call of the table."""
        names = self.attributes["operands"]
        return self.inputs[names.index(name)] if name in names else None

    def __add__(self, other: "Value | float") -> "Value":
        return apply("add", self, other)

    def __sub__(self, other: "Value | float") -> "Value":
        return apply("subtract", self, other)

    def __mul__(self, other: "Value | float") -> "Value":
        return apply("multiply", self, other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return apply("divide" if self.dtype in FLOATS else "trunc_divide", self, other)

    def __lt__(self, other: "Value | float") -> "Value":
        return apply("less", self, other)

    def __gt__(self, other: "Value | float") -> "Value":
        return apply("less", other, self)

    def __and__(self, other: "Value") -> "Value":
        return apply("bitwise_and", self, other)

    def __invert__(self) -> "Value":
        return (
            apply("equal", self, False) if self.dtype == "bool" else apply("bitwise_xor", self, -1)
        )


def next_serial() -> int:
    return next(_serials)


def ordered(outputs: Iterable[Value], since: int = 0) -> list[Value]:
    """Those and all that they come from, from that serial on, each after its inputs."""
    found: set[Value] = set()
    pending = [*outputs]
    while pending:
        if (value := pending.pop()) not in found and value.serial >= since:
            found.add(value)
            pending += value.inputs
    return sorted(found, key=lambda each: each.serial)


def literal(values: Any, dtype: str) -> Value:
    data = np.asarray(values).astype(NUMPY_DTYPES[dtype], copy=False)
    value = Value("literal", (), data.shape, dtype)
    value.data = data
    return value


def filled(shape: Shape, number: float, dtype: str) -> Value:
    return expand(literal(number, dtype), shape)


def apply(name: str, *operands: Value | float, **texts: str) -> Value:
    """An elementwise operation of the table. Floats of several types give that of the largest.

    It is applied to the distinct elements of expanded operands, and then expanded.
    """
    operation = TABLE[name]
    parameters = [each for key, each in operation.operands if key != "out"]
    pairs = [*zip(parameters, operands, strict=True)]
    typed = [x for each, x in pairs if isinstance(x, Value) and not each.own_type]
    dtype = max(typed, key=lambda each: each.size).dtype
    if any(x.dtype != dtype and not {x.dtype, dtype} <= {*FLOATS} for x in typed):
        raise invalid("the operands' types", ", ".join(x.dtype for x in typed), "one type")
    gives = operation.results["result"].dtype
    if dtype in NARROW_INTEGERS:
        wider = (cast(x, "int32") if any(x is each for each in typed) else x for x in operands)  # type: ignore[arg-type]
        return cast(apply(name, *wider, **texts), gives or dtype)
    shape: Shape = ()
    own: Shape = ()
    inputs = []
    for parameter, x in pairs:
        if not isinstance(x, Value):
            x = literal(x, checks.sum_dtype(dtype) if dtype in FLOATS else dtype)
        checks.has_dtype("an operand", x, *parameter.dtypes)
        shape = checks.broadcast("an operand's shape", x.shape, shape)
        inputs.append(x := unexpanded(x))
        own = checks.broadcast("an operand's shape", x.shape, own)
    return expand(Value(name, inputs, own, gives or dtype, **texts), shape)


def where(condition: Value, a: Value | float, b: Value | float) -> Value:
    return apply("where", condition, a, b)


def cast(x: Value, dtype: str) -> Value:
    if x.dtype == dtype:
        return x
    return expand(Value("cast", [own := unexpanded(x)], own.shape, dtype), x.shape)


def call(name: str, **arguments: Any) -> list[Value]:
    """Any other operation of the table. One that writes gives the changed copy of its target."""
    operation, names, inputs = TABLE[name], [], []
    for key, _ in operation.operands:
        given = arguments.pop(key, None)
        for each in given if type(given) is list else [given] * (given is not None):
            names.append(key)
            inputs.append(each)
    given = ((key, x) for key, x in arguments.items() if x is not None)
    attributes = {key: operation.parameters[key].attribute(key, x) for key, x in given}
    attributes["operands"] = tuple(names)
    _, made = operation.check(operation.complete(named_arguments(name, attributes, inputs)))
    described = [each for each in made if type(each) is Described]
    first = Value(
        name, inputs, *(described or [Described(inputs[0].shape, inputs[0].dtype)])[0], **attributes
    )
    later = enumerate(described[1:], 1)
    return [first, *(Value("result", [first], *each, index=index) for index, each in later)]


def unexpanded(x: Value) -> Value:
    return x.inputs[0] if x.op == "expand" else x


def expand(x: Value, shape: Shape) -> Value:
    if x.shape == shape:
        return x
    checks.expands_to("an operand", x, shape)
    x = unexpanded(x)
    return Value("expand", [reshape(x, (1,) * (len(shape) - x.ndim) + x.shape)], shape, x.dtype)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """One size may be -1."""
    known = math.prod(size for size in shape if size != -1)
    sizes = tuple(x.size // known if size == -1 and known else size for size in shape)
    if math.prod(checks.valid_shape("shape", sizes)) != x.size or [*shape].count(-1) > 1:
        raise invalid("shape", tuple(shape), f"one with the {x.size} elements of {x.shape}")
    if x.op == "reshape" and x.shape != sizes:
        x = x.inputs[0]
    return x if x.shape == sizes else Value("reshape", [x], sizes, x.dtype)


def permute(x: Value, axes: Sequence[int]) -> Value:
    if sorted(axes) != [*range(x.ndim)]:
        raise invalid("the order of axes", tuple(axes), f"each of the {x.ndim} axes once")
    if x.op == "permute":
        x, axes = x.inputs[0], [x.attributes["axes"][axis] for axis in axes]
    if [*axes] == sorted(axes):
        return x
    return Value("permute", [x], tuple(x.shape[axis] for axis in axes), x.dtype, axes=tuple(axes))


def transposed(x: Value) -> Value:
    return permute(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    """With those sizes in the place of one axis."""
    return *shape[:axis], *sizes, *shape[axis + 1 :]


def sliced(x: Value, axis: int, start: int | None, stop: int | None, step: int = 1) -> Value:
    picked = range(size := x.shape[axis := axis % x.ndim])[start:stop:step]
    if picked == range(size):
        return x
    return Value(
        "slice", [x], resized(x.shape, axis, len(picked)), x.dtype, axis=axis, picked=picked
    )


def selected(x: Value, axis: int, place: int) -> Value:
    """Without that axis."""
    place = checks.integer("an index", place, -x.shape[axis], x.shape[axis] - 1) % x.shape[axis]
    return reshape(sliced(x, axis, place, place + 1), resized(x.shape, axis % x.ndim))


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    [made] = TABLE["concatenate"].check({"parts": [*parts], "axis": axis})[1]
    if len(kept := [each for each in parts if each.size] or parts) == 1:
        return kept[0]
    return Value("concatenate", kept, *made, axis=axis % parts[0].ndim)  # type: ignore[misc]


def padded(x: Value, axis: int, before: int, after: int, number: Value | float = 0) -> Value:
    fill = number if isinstance(number, Value) else literal(number, x.dtype)
    sides = [expand(fill, resized(x.shape, axis, count)) for count in (before, after)]
    return concatenate([sides[0], x, sides[1]], axis) if before or after else x


def summed(op: str, x: Value, axes: Iterable[int]) -> Value:
    """`op` is "total" or "average"."""
    checks.has_dtype("an operand", x, *FLOATS)
    gone = tuple(sorted({checks.axis("axes", axis, x.shape) for axis in axes}))
    shape = tuple(1 if axis in gone else size for axis, size in enumerate(x.shape))
    check_lines(x.shape, [*gone])
    if not x.size:
        return filled(shape, 0 if op == "total" else math.nan, checks.sum_dtype(x.dtype))
    return Value(op, [x], shape, checks.sum_dtype(x.dtype), axes=gone)


def arange(count: int, axes_after: int = 0) -> Value:
    """0, 1, ... along an axis that has so many of size 1 after it."""
    return reshape(call("arange", count=count)[0], (count, *[1] * axes_after))
