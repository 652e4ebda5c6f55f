"""Changing the length of an axis by interpolation, as PyTorch's `interpolate` does.

Each result is a weighted sum of a few neighbours. The backward pass gathers too, by the same table
sorted the other way, so nothing depends on the order of atomic additions.
"""

import math
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.checks import Described, invalid
from seqwire._shared.operations.parameters import Array, Flag, Floats, Integer, Real, choice
from seqwire._shared.operations.pieces import piece_size, pieces, wide_bytes, wide_type
from seqwire._shared.operations.primitives import Primitives
from seqwire._shared.operations.table import Arguments, operation

Mode: TypeAlias = Annotated[str, choice("nearest", "nearest_exact", "linear", "cubic", "area")]
_Table = tuple[NDArray[Any], NDArray[Any]]  # Indexes and weights, [taps, results].
_RADII = {"linear": 1, "cubic": 2}
_TABLE_BYTES = 48  # For each tap, with its copies. Working out the weights takes twice that.


class _Axis(NamedTuple):
    """`step` is the distance between neighbours of the forward pass's result, in its x."""

    old: int
    new: int
    step: float
    mode: str
    align_corners: bool
    antialias: bool

    @property
    def radius(self) -> float:
        if self.mode == "area":
            return self.step / 2 + 1
        return _RADII.get(self.mode, 0.5) * (max(self.step, 1) if self.antialias else 1)

    @property
    def taps(self) -> int:
        taps = math.ceil(2 * self.radius)
        return min(taps + 1, self.old) if self.antialias else taps

    @property
    def uses(self) -> int:
        """A bound on the taps that fall on one element. Those past an end fall on the last."""
        near = (2 * self.radius + 2 + max(self.new * self.step - self.old, 0)) / (self.step or 1e-9)
        return min(math.ceil(near) + 1, self.new) * 2 * _RADII.get(self.mode, 1)

    def table(self) -> _Table:
        results, taps = np.arange(self.new), np.arange(self.taps)[:, None]
        if self.mode == "area":
            starts, stops = results * self.old // self.new, -(-(results + 1) * self.old // self.new)
            return starts + taps, (starts + taps < stops) / (stops - starts)
        if self.mode not in _RADII:  # PyTorch's rounding in float32 decides the ties.
            places = (results + 0.5 * (self.mode != "nearest")).astype("f4") * np.float32(self.step)
            return np.minimum(places, self.old - 1).astype("i8")[None], np.ones((1, self.new))
        centres = (results + 0.5) * self.step - 0.5
        if self.antialias:
            indexes = np.clip(np.floor(centres + 1 - self.radius), 0, self.old).astype("i8") + taps
            distances = (indexes - centres) / max(self.step, 1)
            weights = interpolation_kernel(self.mode, distances, -0.5) * (indexes < self.old)
            return indexes, weights / np.where(weights.any(0), weights.sum(0), 1)
        centres = np.minimum(results * self.step if self.align_corners else centres, self.old + 2)
        indexes = np.floor(centres).astype("i8") + 1 - _RADII[self.mode] + taps
        return indexes.clip(0, self.old - 1), interpolation_kernel(
            self.mode, indexes - centres, -0.75
        )


def interpolation_kernel(mode: str, distances: NDArray[Any], a: float) -> Any:
    """A triangle, or Keys's cubic with the slope `a` at 1."""
    d = np.abs(distances)
    if mode == "linear":
        return np.maximum(1 - d, 0)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return np.where(d < 1, near, np.where(d < 2, far, 0))


def _transposed(table: _Table, length: int) -> _Table:
    taps, results = np.nonzero(table[1])
    order = np.argsort(table[0][taps, results], kind="stable")
    taps, results = taps[order], results[order]
    sources = table[0][taps, results]
    turns = np.arange(len(sources)) - np.searchsorted(sources, sources)
    shape = turns.max(initial=0) + 1, length
    indexes, weights = np.zeros(shape, np.int64), np.zeros(shape)
    indexes[turns, sources], weights[turns, sources] = results, table[1][taps, results]
    return indexes, weights


def _axis(arguments: Arguments) -> _Axis:
    name, mode = "dy" if "dy" in arguments else "x", arguments["mode"]
    shape, scale = arguments[name].shape, checks.number("scale", arguments["scale"], 2.0**31)
    own = shape[checks.axis("axis", arguments["axis"], shape)]
    if not 0 < own <= checks.MAX_SIZE:
        raise invalid(f"{name}.shape", shape, f"1 to {checks.MAX_SIZE} elements on that axis")
    if 0 < scale < 2.0**-31 or (scale and mode == "area"):
        raise invalid("scale", scale, "0, or at least 2**-31 in a mode other than 'area'")
    for flag in ("align_corners", "antialias"):
        if arguments[flag] and mode not in _RADII:
            raise invalid(flag, True, f"False in the mode {mode!r}")
    old, new = (own, checks.integer("size", arguments["size"], 1))[:: 1 if name == "x" else -1]
    step = 1 / scale if scale else old / new
    if arguments["align_corners"]:
        step = (old - 1) / (new - 1) if new > 1 else 0
    return _Axis(old, new, step, mode, arguments["align_corners"], arguments["antialias"])


def _check(arguments: Arguments) -> list[Described]:
    _axis(arguments)
    given = arguments["dy" if "dy" in arguments else "x"]
    shape = list(given.shape)
    shape[arguments["axis"]] = arguments["size"]
    return [Described(checks.valid_shape("result.shape", tuple(shape)), given.dtype)]


def _scratch(arguments: Arguments) -> int:
    axis, is_backward = _axis(arguments), "dy" in arguments
    given, [result] = arguments["dy" if is_backward else "x"], _check(arguments)
    cost = axis.uses if is_backward else axis.taps
    table = _TABLE_BYTES * (2 * axis.taps * axis.new + axis.uses * axis.old * is_backward)
    copies = 2 * math.prod(given.shape), 2 * piece_size(result.shape, cost)
    return (table + wide_bytes(given, *copies)) * (0 not in given.shape)


def _apply(device: Primitives, result: Array, x: Array, axis: int, table: _Table) -> None:
    """A tap without weight takes an added zero, so that it cannot spread a NaN."""
    length, before = x.shape[axis], math.prod(x.shape[:axis])
    padded = device.xp.zeros((*x.shape[:axis], length + 1, *x.shape[axis:][1:]), wide_type(x))
    device.xp.copyto(padded.swapaxes(0, axis)[:length], x.swapaxes(0, axis), "unsafe")
    padded = padded.reshape(before, length + 1, -1)
    result = result.reshape(before, result.shape[axis], -1)
    indexes = device.from_host(np.where(table[1] != 0, table[0], length))
    weights = device.from_host(table[1].astype(padded.dtype))
    for first, own, last in pieces(device, result.shape, len(indexes)):
        terms = padded[first, :, last].take(indexes[:, own], 1)
        terms *= weights[:, own, None]
        device.xp.copyto(result[first, own, last], terms.sum(1), "unsafe")


@operation(rule=_check, scratch=_scratch, replayable=False)  # It uploads the table.
def resample(
    device: Primitives,
    result: Array,
    x: Floats,
    size: Integer,
    axis: Integer = -1,
    mode: Mode = "linear",
    scale: Real = 0.0,
    align_corners: Flag = False,
    antialias: Flag = False,
) -> None:
    """x with `size` elements on an axis, stretched by `scale`, by default the lengths' ratio."""
    if x.size:
        _apply(device, result, x, axis % x.ndim, _axis(locals()).table())


@operation(rule=_check, scratch=_scratch, replayable=False)
def resample_backward(
    device: Primitives,
    result: Array,
    dy: Floats,
    size: Integer,
    axis: Integer = -1,
    mode: Mode = "linear",
    scale: Real = 0.0,
    align_corners: Flag = False,
    antialias: Flag = False,
) -> None:
    """The gradient for resample's x, which has `size` elements on the axis."""
    if dy.size:
        _apply(device, result, dy, axis % dy.ndim, _transposed(_axis(locals()).table(), size))
