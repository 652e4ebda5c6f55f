"""Making a graph ignore the padding of a batch of sequences.

The batch's and the time's positions are followed through every operation, with the rule that gives
an item's frames from its length. Where an operation mixes frames, the padding is masked first.
"""

import math
from collections.abc import Callable, Generator
from typing import NamedTuple

from seqwire._shared.layout import Layout
from seqwire._shared.operations.windows import Windows
from seqwire_server.onnx.folding import ELEMENTWISE
from seqwire_server.onnx.operators.reductions import limits
from seqwire_server.onnx.passes.rewriting import rewrite
from seqwire_server.onnx.passes.tracks import Found, Frames, LostError, Track, Tracks
from seqwire_server.onnx.values import (
    Value,
    cast,
    expand,
    reshape,
    summed,
    unexpanded,
    where,
)

LENGTHS = ""  # The name of the input that has the lengths. No input of a graph has it.

_Followed = tuple[Value, Found]  # What to use in a value's place, and its tracks.


class Masked(NamedTuple):
    """
    Attributes:
        frames: the rule for the output's second axis, if that is time.
        lost_at: the first operation that lost the tracks on the way to the output, if any did.
    """

    output: Value
    frames: Frames | None
    lost_at: str


def mask_padding(output: Value, name: str, batch: int) -> Generator[None, None, Masked]:
    """`name` is that of the input that is [batch, time, ...]."""
    known = Tracks(Value("input", (), (batch,), "int64", name=LENGTHS))
    lost: dict[Value, str] = {}

    def follow(value: Value) -> Value:
        found: Found = set()
        # Attention's mask may come from positions alone, and the keys are masked in any case.
        operands = value.inputs[:3] if value.op == "attention" else value.inputs
        lost_at = next((lost[each] for each in operands if each in lost), "")
        try:
            if value.op == "input" and value.attributes["name"] == name:
                value, found = _input(known, value)
            elif any(known.of.get(each) for each in value.inputs):
                value, found = _RULES.get(value.op, _unknown)(known, value)
        except LostError:
            lost_at = lost_at or value.op
        known.note(value, found)
        if lost_at:
            lost[value] = lost_at
        return value

    [new] = yield from rewrite([output], follow)
    second = math.prod(new.shape[2:]), *new.shape[1:2]
    frames = next((each.frames for each in known.of[new] if each[:2] == second), None)
    return Masked(new, frames, lost.get(new, ""))


def _unknown(known: Tracks, y: Value) -> _Followed:
    raise LostError


def _input(known: Tracks, x: Value) -> _Followed:
    batch, time, *_ = Layout.dense(x.shape).strides
    known.note(x, {Track(batch, x.shape[0], None), Track(time, x.shape[1], Frames())})
    return known.masked(x, 0, 1), known.of[x]


def _elementwise(known: Tracks, y: Value) -> _Followed:
    return y, {track for x in y.inputs for track in known.moved(x, y.shape)}


def _reshape(known: Tracks, y: Value) -> _Followed:
    return y, known.of[y.inputs[0]]


def _result(known: Tracks, y: Value) -> _Followed:
    if y.inputs[0].op != "rnn_forward":
        raise LostError
    return y, set()


def _permute(known: Tracks, y: Value) -> _Followed:
    return y, known.moved(y.inputs[0], y.shape, y.attributes["axes"].index)


def _slice(known: Tracks, y: Value) -> _Followed:
    [x], axis, picked = y.inputs, y.attributes["axis"], y.attributes["picked"]
    if known.times(x, axis) and (picked.step < 0 or (len(picked) == 1 and picked.start)):
        raise LostError
    more = picked.stop - x.shape[axis] - picked.start + picked.step - 1
    return y, known.beside(x, y, axis) | known.stretched(x, y.shape, axis, more, picked.step)


def _windows(known: Tracks, y: Value) -> _Followed:
    [x], axis, step = y.inputs, y.attributes["axis"], y.attributes["step"]
    tracks = known.moved(x, y.shape, lambda n: None if n == axis else n + (n > axis))
    return y, tracks | known.stretched(x, y.shape, axis, step - y.shape[axis + 1], step)


def _concatenate(known: Tracks, y: Value) -> _Followed:
    axis = y.attributes["axis"]
    tracks = {track for x in y.inputs for track in known.beside(x, y, axis)}
    if not (timed := [n for n, x in enumerate(y.inputs) if known.times(x, axis)]):
        return y, tracks
    parts, after = [*y.inputs], y.inputs[timed[0] + 1 :]
    x = parts[timed[0]]
    if after:  # Each item must be followed by the same padding.
        fill = after[0].source
        if len(after) > 1 or fill.data is None or (fill.data != fill.data.flat[0]).any():
            raise LostError
        parts[timed[0]] = known.masked(x, fill.data.flat[0].item(), axis)
    more = y.shape[axis] - x.shape[axis]
    return y.remade(parts), tracks | known.stretched(x, y.shape, axis, more)


def _layer_norm(known: Tracks, y: Value) -> _Followed:
    if known.times(y.inputs[0], y.ndim - 1):
        raise LostError
    return _elementwise(known, y)


def _softmax(known: Tracks, y: Value) -> _Followed:
    [x], axis = y.inputs, y.attributes["axis"]
    known.beside(x, y, axis)
    return y.remade([known.masked(x, -math.inf, axis)]), known.of[x]


def _scan(known: Tracks, y: Value) -> _Followed:
    known.beside(y.inputs[0], y, y.attributes["axis"])
    return _reshape(known, y)


def _total(known: Tracks, y: Value) -> _Followed:
    [x], axes = y.inputs, y.attributes.get("axes")
    if axes is None:
        raise LostError
    tracks, (low, high) = known.beside(x, y, *axes), limits(x.dtype)
    masked = known.masked(x, {"max": low, "min": high}.get(y.op, 0), *axes)
    if y.op != "average" or masked is x:
        return y.remade([masked]), tracks
    mean = summed("total", masked, axes) * (y.size / x.size)
    for time in known.times(x, *axes):
        mean = mean * time.size / cast(known.counts(x, time), mean.dtype)
    return mean, tracks


def _convolution(known: Tracks, y: Value) -> _Followed:
    x, *others = y.inputs
    taps = others[0].shape[2:] if others else y.attributes["window"]
    windows, spatial = Windows.of("window", taps, y.attributes), range(2, x.ndim)
    if any(known.of.get(each) for each in others) or (others and known.times(x, 1)):
        raise LostError
    tracks, masked = known.beside(x, y, *spatial), []
    for axis, span, step, before, after in zip(
        spatial, windows.spans, windows.stride, windows.before, windows.after, strict=True
    ):
        tracks |= known.stretched(x, y.shape, axis, before + after - span + step, step)
        counts_taps = not y.attributes.get("counts_padding", True)
        if known.times(x, axis) and (y.attributes.get("ceil") or (after and counts_taps)):
            raise LostError
        masked += [axis] * (after > 0)
    fill = -math.inf if y.op == "max_pool" else 0
    return y.remade([known.masked(x, fill, *masked), *others]), tracks


def _matmul(known: Tracks, y: Value) -> _Followed:
    a, b = y.inputs
    if min(a.ndim, b.ndim) < 2:
        raise LostError
    inner = a.ndim - 1, b.ndim - 2
    tracks = known.moved(a, y.shape, lambda n: None if n == inner[0] else n + y.ndim - a.ndim)
    tracks |= known.moved(b, y.shape, lambda n: None if n == inner[1] else n + y.ndim - b.ndim)
    return y.remade([known.masked(a, 0, inner[0]), known.masked(b, 0, inner[1])]), tracks


def _attention(known: Tracks, y: Value) -> _Followed:
    (q, k, v), mask = y.inputs[:3], y.operand("mask")
    if known.times(q, 3) or known.times(k, 3):
        raise LostError
    tracks = known.beside(q, y, 3) | known.beside(k, y, 2, 3) | known.beside(v, y, 2)
    for time in known.times(k, 2):
        real = known.real(k, time)
        real = reshape(real, (*real.shape[:2], 1, real.shape[2]))
        mask = unexpanded(where(real, mask, -math.inf) if mask else real)
    operands = [q, k, v, mask] if mask else [q, k, v]
    attributes = y.attributes | {"operands": ("q", "k", "v", "mask")[: len(operands)]}
    return Value(y.op, operands, y.shape, y.dtype, **attributes), tracks


def _rnn_forward(known: Tracks, y: Value) -> _Followed:
    x, names = y.inputs[0], y.attributes["operands"]
    tracks, times = known.beside(x, y, 0, 2) | known.stretched(x, y.shape, 0, 0), known.times(x, 0)
    if known.times(x, 2):
        raise LostError
    if not times or "lengths" in names:
        return y, tracks
    counts = reshape(expand(known.counts(x, times[0]), (1, x.shape[1], 1)), (-1,))
    inputs = [*y.inputs[: len(names)], counts, *y.inputs[len(names) :]]
    attributes = y.attributes | {"operands": (*names, "lengths")}
    return Value(y.op, inputs, y.shape, y.dtype, **attributes), tracks


_RULES: dict[str, Callable[[Tracks, Value], _Followed]] = {
    **dict.fromkeys([*ELEMENTWISE, "expand"], _elementwise),
    **dict.fromkeys(["total", "average", "sum", "max", "min"], _total),
    **dict.fromkeys(["convolution", "average_pool", "max_pool"], _convolution),
    "attention": _attention,
    "concatenate": _concatenate,
    "layer_norm": _layer_norm,
    "matmul": _matmul,
    "permute": _permute,
    "reshape": _reshape,
    "result": _result,
    "rnn_forward": _rnn_forward,
    "scan": _scan,
    "slice": _slice,
    "softmax": _softmax,
    "windows": _windows,
}
