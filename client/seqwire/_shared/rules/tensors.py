"""Rules of the operations on plain tensors. Each returns the shape of its result."""

from collections.abc import Sequence
from itertools import zip_longest

from seqwire._shared.rules.checks import (
    FLOATS,
    Shape,
    Typed,
    has_dtype,
    integer,
    invalid,
    valid_shape,
)

MAX_PARTS = 10_000  # Keeps a concatenation within one message.


def copy(target: Typed, source: Typed) -> Shape:
    has_dtype("source", source, target.dtype)
    if _broadcast(target.shape, source.shape) != target.shape:
        raise invalid("source.shape", source.shape, f"one that broadcasts to {target.shape}")
    return target.shape


def arithmetic(operator: str, a: Typed, b: Typed) -> Shape:
    if operator == "divide":
        has_dtype("a", a, *FLOATS)
    has_dtype("b", b, a.dtype)
    shape = _broadcast(a.shape, b.shape)
    if shape is None:
        raise invalid("b.shape", b.shape, f"one that broadcasts with {a.shape}")
    return valid_shape("result.shape", shape)


def matmul(a: Typed, b: Typed) -> Shape:
    has_dtype("a", a, *FLOATS)
    has_dtype("b", b, a.dtype)
    for name, factor in (("a", a), ("b", b)):
        if not factor.shape:
            raise invalid(f"{name}.shape", (), "at least one axis")
    rows, columns = (b.shape[0], ()) if len(b.shape) == 1 else (b.shape[-2], b.shape[-1:])
    if rows != a.shape[-1]:
        raise invalid("b.shape", b.shape, f"{a.shape[-1]} rows, to multiply {a.shape}")
    batch = _broadcast(a.shape[:-2], b.shape[:-2])
    if batch is None:
        raise invalid("b.shape", b.shape, f"leading axes that broadcast with {a.shape[:-2]}")
    return valid_shape("result.shape", batch + a.shape[-2:-1] + columns)


def concatenate(parts: Sequence[Typed], axis: int) -> Shape:
    integer("len(parts)", len(parts), 1, MAX_PARTS)
    first = parts[0].shape
    if not first:
        raise invalid("parts[0].shape", (), "at least one axis")
    axis = integer("axis", axis, -len(first), len(first) - 1) % len(first)
    before, after = first[:axis], first[axis + 1 :]
    for index, part in enumerate(parts):
        has_dtype(f"parts[{index}]", part, parts[0].dtype)
        shape = part.shape
        if len(shape) != len(first) or shape[:axis] != before or shape[axis + 1 :] != after:
            raise invalid(f"parts[{index}].shape", shape, f"{first} on every axis but {axis}")
    return valid_shape("result.shape", (*before, sum(part.shape[axis] for part in parts), *after))


def _broadcast(a: Shape, b: Shape) -> Shape | None:
    if a == b:
        return a
    sizes = []
    for first, second in zip_longest(reversed(a), reversed(b), fillvalue=1):
        if first != second and 1 not in (first, second):
            return None
        sizes.append(second if first == 1 else first)
    return tuple(reversed(sizes))
