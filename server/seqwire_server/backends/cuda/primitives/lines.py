"""Launches of lines.cu."""

import functools
from collections.abc import Sequence
from typing import Any

from seqwire._shared.operations.parameters import Array
from seqwire._shared.operations.primitives import Formula, Primitives, merged_axes
from seqwire_server.backends.cuda.primitives.launch import (
    C_TYPES,
    Form,
    Launch,
    Variant,
    computed_as,
    forms_of,
    is_finer,
    log2_above,
    steps_of_form,
    variant,
    with_steps,
)
from seqwire_server.backends.cuda.sources import blocks

_MAX_HELD_BYTES = 128  # Of all inputs, in a thread's registers.


def as_three_axes(device: Primitives, values: Sequence[Any]) -> list[Any]:
    """The output and the inputs, with their leading axes merged into two. Where the strides do
    not allow that, the inputs are copied into the output's order."""
    out, first = values[:2]
    arrays = [each for each in values if not isinstance(each, int | float)]
    axes = merged_axes(
        first.shape[:-1], [(x.itemsize, x.shape[:-1], x.strides[:-1]) for x in arrays]
    )
    if len(axes) > 2:
        moving = [each for each in arrays[1:] if each.ndim > 1]
        order = sorted(range(out.ndim), key=lambda axis: -abs(out.strides[axis]))
        shape, back = tuple(first.shape[n] for n in order), [*map(order.index, range(out.ndim))]
        copies = {id(x): device.empty(shape, x.dtype).transpose(back) for x in moving}
        for each in moving:
            device.copy(copies[id(each)], each)
        return as_three_axes(device, [out, *(copies.get(id(each), each) for each in values[1:])])
    sizes, *steps = zip(*[[1] + [0] * len(arrays)] * (2 - len(axes)), *axes, strict=True)
    views = {
        id(x): device.restride(
            x, (*sizes, x.shape[-1]), (*(s * x.itemsize for s in own), x.strides[-1])
        )
        for x, own in zip(arrays, steps, strict=True)
    }
    return [views.get(id(each), each) for each in values]


def plan_lines(formula: Formula, out: Array, inputs: Sequence["Array | float"]) -> Launch:
    """Arrays have at most three axes."""
    values = out, *inputs
    kernel, count, threads, extent, strides = _plan(formula, *forms_of(values))
    return Launch(kernel, count, threads, extent + with_steps(values, strides))


@functools.lru_cache(1024)
def _plan(formula: Formula, *forms: Form) -> tuple[Variant, int, int, list[int], list[list[int]]]:
    (_, out_shape, _), (dtype, shape, _), *_ = arrays = [form for form in forms if form]
    outer, inner, length = [1, 1, *shape][-3:]
    every = [[0, 0, *steps_of_form(*form)][-3:] if form else [] for form in forms]
    outer_step, inner_step, step = every[1]
    order = -1 if is_finer(outer_step, inner_step) else 1
    across = is_finer((outer_step, inner_step)[::order][1], step) and length > 1
    out_kind, *kinds = (
        f"Lined<{C_TYPES[form[0]]}, {int(own[2] == 1)}>" if form else "Scalar"
        for form, own in zip(forms, every, strict=True)
    )
    real = computed_as(dtype)
    streams = sum(own[-1] > 1 for _, own, _ in arrays[1:])
    most_held = _MAX_HELD_BYTES // (max(streams, 1) * (4 if real == "float" else 8))
    team, batch = _team(length, across, most_held)
    if across and length > 1024 and outer * inner < 4096:
        team = 128  # Blocks of fewer lines, so that there are enough.
    outer, inner = (outer, inner)[::order]
    # Finding its place would take a team longer than one short line does.
    rounds = 8 if team * batch <= 64 and outer >= 64 else 1
    ahead = 2 if rounds > 1 and 4 * batch <= most_held else 1
    threads = max(256, min(32 * team, 1024) if across else team)
    macros = {
        "Real": real,
        "OUT": out_kind,
        "BLOCK": threads,
        "TEAM": team,
        "BATCH": batch,
        "HELD": int(team * batch >= length),
        "ACROSS": int(across),
        "REDUCED": int(out_shape[-1] == 1),
        "AHEAD": ahead,
    }
    return (
        variant("lines.cu", formula, kinds, **macros),
        blocks(blocks(outer, rounds) * inner, threads // team),
        threads,
        [outer, inner, length, rounds],
        [own[:2][::order] + own[2:] for own in every],
    )


def _team(length: int, across: bool, most_held: int) -> tuple[int, int]:
    """The threads for a line, and the elements in a batch of each."""
    size = 1 << log2_above(length)
    if across:
        return min(max(size // 8, 1), 32), min(size, 8)
    if size <= 128:  # With more each, a warp's load would touch too many cache lines.
        return max(size // 4, 1), min(size, 4)
    if size <= 2048:
        return size // 8, 8
    batch = min(16, most_held)
    return (size // batch, batch) if size // batch <= 1024 else (1024, 8)
