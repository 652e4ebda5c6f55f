"""Branches, loops and lists of tensors. All are resolved while tracing, and a plan has none."""

import itertools
from collections.abc import Generator
from typing import Any

from seqwire._shared import checks
from seqwire._shared.checks import MAX_PARTS, invalid
from seqwire_server.onnx.graph import Body
from seqwire_server.onnx.operators.shapes import split_up, stacked
from seqwire_server.onnx.operators.table import Context, Known, operator
from seqwire_server.onnx.values import Value, concatenate, filled, literal, selected

_List = tuple[Value, ...]


@operator("If")
def _if(
    condition: Value, *, then_branch: Body, else_branch: Body, context: Context
) -> Generator[None, None, list[Any]]:
    return context.body(then_branch if context.known(condition).item() else else_branch, [])


@operator("Loop")
def _loop(
    trips: Value | None = None,
    condition: Value | None = None,
    *carried: Any,
    body: Body,
    context: Context,
) -> Generator[None, None, list[Any]]:
    count, rounds = len(carried), []
    condition = condition or literal(True, "bool")
    for number in range(context.known(trips).item()) if trips else itertools.count():
        if not context.known(condition).item():
            break
        checks.integer("the number of rounds", number + 1, 1, MAX_PARTS)
        condition, *made = yield from context.body(
            body, [literal(number, "int64"), condition, *carried]
        )
        carried = tuple(made[:count])
        rounds.append(made[count:])
    none = [filled((0,), 0, "float32")] * (len(body.outputs) - 1 - count)
    return [*carried, *([stacked(each, 0) for each in zip(*rounds, strict=True)] or none)]


@operator("SequenceEmpty")
def _empty(*, dtype: int = 1) -> list[_List]:
    return [()]


@operator("SequenceConstruct")
def _construct(*items: Value) -> list[_List]:
    return [items]


@operator("SequenceInsert")
def _insert(items: _List, item: Value, position: Known = None) -> list[_List]:
    count = checks.integer("the sequence's length", len(items), 0, MAX_PARTS - 1)
    place = count if position is None else checks.integer("position", position, -count, count)
    return [(*items[:place], item, *items[place:])]


@operator("SequenceAt")
def _at(items: _List, position: Known) -> list[Value]:
    return [items[position[0] if type(position) is list else position]]


@operator("SequenceLength")
def _length(items: _List) -> Value:
    return literal(len(items), "int64")


@operator("ConcatFromSequence")
def _joined(items: _List, *, axis: int, new_axis: int = 0) -> Value:
    return stacked(items, axis) if new_axis else concatenate(items, axis)


@operator("SplitToSequence")
def _split(x: Value, split: Known = None, *, axis: int = 0, keepdims: int = 1) -> list[_List]:
    if type(split) is list:
        return [tuple(split_up(x, axis, split))]
    size, step = x.shape[axis], 1 if split is None else checks.integer("split", split, 1)
    if size > step * MAX_PARTS:
        raise invalid("the sequence", "too long", f"at most {MAX_PARTS} tensors")
    parts = split_up(x, axis, [min(step, size - start) for start in range(0, size, step)])
    return [tuple(x if keepdims or split else selected(x, axis, 0) for x in parts)]
