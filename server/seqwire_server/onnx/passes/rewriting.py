"""Rebuilding a graph's values from first to last."""

from collections.abc import Callable, Generator, Sequence
from typing import TypeAlias

from seqwire_server.onnx.values import Value, ordered

Pass: TypeAlias = Generator[None, None, list[Value]]  # It yields where it can pause.


def rewrite(outputs: Sequence[Value], rule: Callable[[Value], Value | None]) -> Pass:
    """`rule` sees each value on its rewritten inputs, and may return another in its place."""
    new: dict[Value, Value] = {}
    for number, old in enumerate(ordered(outputs)):
        value = old.remade([new[each] for each in old.inputs])
        new[old] = rule(value) or value
        if number % 32 == 0:
            yield None
    return [new[each] for each in outputs]


def merge_equal(outputs: Sequence[Value]) -> Pass:
    """Compute nothing twice."""
    seen: dict[object, Value] = {}

    def first(value: Value) -> Value:
        own = (*value.attributes.items(),) if value.data is None else value.data.tobytes()
        return seen.setdefault((value.op, value.inputs, value.shape, value.dtype, own), value)

    return rewrite(outputs, first)
