"""Convolution in one to three dimensions, as matrix products over copies of the windows.

Tensors are [batch, channels, *size], and the weight is [outputs, inputs / groups, *window].
"""

import math
from collections.abc import Callable, Iterator
from typing import Annotated, NamedTuple, TypeAlias

from seqwire._shared import checks
from seqwire._shared.checks import Described, Shape, invalid
from seqwire._shared.operations.parameters import Array, Floats, Integer, choice
from seqwire._shared.operations.pieces import (
    piece_size,
    pieces,
    products,
    wide_bytes,
    wide_type,
    widened,
)
from seqwire._shared.operations.primitives import Primitives
from seqwire._shared.operations.table import Arguments, operation
from seqwire._shared.operations.windows import PerAxis, Windows, per_axis

Precision: TypeAlias = Annotated[str, choice("exact", "fast")]
_Definition: TypeAlias = Callable[..., None]


class _Problem(NamedTuple):
    """The shapes of a convolution y of x, whichever of the three tensors a call computes."""

    windows: Windows
    groups: int
    x: Shape
    weight: Shape
    y: Shape

    @property
    def cost(self) -> int:
        return self.weight[1] * self.windows.cost(self.y[2:]) + self.weight[0] // self.groups

    @property
    def is_empty(self) -> bool:
        return 0 in self.x or 0 in self.y

    def grouped(self, array: Array) -> Array:
        """[batch, channels, *size] as [groups, channels of each, batch, *size]."""
        batch, channels, *size = array.shape
        split = array.reshape(batch, self.groups, channels // self.groups, *size)
        return split.transpose(1, 2, 0, *range(3, split.ndim))

    def matrices(self, weight: Array) -> Array:
        return weight.reshape(self.groups, self.weight[0] // self.groups, -1)

    def parts(self, device: Primitives) -> Iterator[tuple[slice, ...]]:
        """Of a grouped y."""
        for groups, *rest in pieces(device, (self.groups, self.y[0], *self.y[2:]), self.cost):
            yield groups, slice(None), *rest

    def columns(self, device: Primitives, x: Array) -> Iterator[tuple[tuple[slice, ...], Array]]:
        """Each part, and its windows as [groups, channels * taps, windows]."""
        windows, counts = self.windows, self.y[2:]
        view = windows.view(device, self.grouped(windows.padded(device, x, counts)), counts)
        for part in self.parts(device):
            chosen = widened(device, view[(part[0], ..., *part[2:])])
            yield part, chosen.reshape(len(chosen), math.prod(self.weight[1:]), -1)


def _problem(arguments: Arguments, is_transposed: bool = False) -> _Problem:
    x, groups = arguments["x"].shape, checks.integer("groups", arguments["groups"], 1)
    if not 3 <= len(x) <= 5:
        raise invalid("x.shape", x, "a batch, channels, and one to three more axes")
    if x[1] % groups:
        raise invalid("groups", groups, f"a divisor of the {x[1]} channels of x")
    if "dy" in arguments:
        name, dy = "dy", arguments["dy"].shape
        if len(dy) != len(x):
            raise invalid("dy.shape", dy, f"{len(x)} axes, as x has")
        weight = (dy[1], x[1] // groups, *per_axis("window", arguments["window"], len(x) - 2, 1))
    else:
        name, weight = "weight", arguments["weight"].shape
    axis, channels = (0, x[1]) if is_transposed else (1, x[1] // groups)
    if len(weight) != len(x) or weight[axis] != channels:
        expected = f"{len(x)} axes with {channels} on axis {axis}, for x of the shape {x}"
        raise invalid("weight.shape", weight, expected)
    if weight[0] % groups:
        raise invalid("groups", groups, f"a divisor of the {weight[0]} outputs in {name}")
    windows = Windows.of("weight.shape[2:]", weight[2:], arguments)
    if is_transposed:
        x, y = (x[0], weight[1] * groups, *_spread(windows, x[2:], arguments)), x
    else:
        y = (x[0], weight[0], *windows.counts("x.shape", x[2:]))
    return _Problem(windows, groups, x, weight, y)


def _spread(windows: Windows, counts: Shape, arguments: Arguments) -> Shape:
    extra = per_axis("output_padding", arguments["output_padding"], windows.rank, 0)
    axes = zip(windows.reach(counts), extra, windows.before, windows.after, strict=True)
    size = tuple(reach + more - before - after for reach, more, before, after in axes)
    if min(*size, *counts) < 1:
        expected = f"no empty axis, here or in the result, which would have {size}"
        raise invalid("x.shape", f"{counts} on the last axes", expected)
    return size


def _entry(made: str) -> Callable[[_Definition], _Definition]:
    """For the operation that computes that one of a `_Problem`'s tensors."""

    def rule(arguments: Arguments) -> list[Described]:
        problem, dtype = _problem(arguments, made == "x"), arguments["x"].dtype
        shape = checks.valid_shape("result.shape", getattr(problem, made))
        for name, own in (("bias", shape[1:2]), ("dy", problem.y)):
            if arguments.get(name) is not None:
                checks.matches(name, arguments[name], own, dtype)
        return [Described(shape, dtype)]

    def scratch(arguments: Arguments) -> int:
        problem = windows, groups, x, weight, y = _problem(arguments, made == "x")
        if problem.is_empty:
            return 0
        piece = piece_size((groups, y[0], *y[2:]), problem.cost)
        row = problem.cost * math.prod(y[3:]) * (made == "x")
        whole = math.prod(windows.padded_shape(x, y[2:])), 3 * math.prod(weight), 2 * row
        return wide_bytes(arguments["x"], *whole, 3 * piece, math.prod(y) * (made != "y"))

    return operation(rule=rule, scratch=scratch, replayable=False)


def _is_fast(x: Array, precision: str) -> bool:
    """TF32 holds the values of both 16-bit types."""
    return precision == "fast" or x.itemsize == 2


def _fill(device: Primitives, result: Array, bias: Array) -> None:
    """The result where there is nothing to sum."""
    if bias is None:
        result.fill(0)
    else:
        device.xp.copyto(result.swapaxes(1, -1), bias)


@_entry("y")
def convolution(
    device: Primitives,
    result: Array,
    x: Floats,
    weight: Floats,
    bias: Floats = None,
    stride: PerAxis = None,
    padding: PerAxis = None,
    dilation: PerAxis = None,
    groups: Integer = 1,
    precision: Precision = "exact",
) -> None:
    """x [batch, inputs, *size] correlated with weight [outputs, inputs / groups, *window]."""
    if (problem := _problem(locals())).is_empty:
        _fill(device, result, bias)
        return
    y, matrices = problem.grouped(result), problem.matrices(widened(device, weight))
    bias = bias if bias is None else problem.matrices(widened(device, bias))
    for part, columns in problem.columns(device, x):
        sums = products(device, matrices[part[0]], columns, _is_fast(x, precision))
        if bias is not None:
            sums += bias[part[0]]
        device.xp.copyto(y[part], sums.reshape(y[part].shape), "unsafe")


@_entry("x")
def convolution_transposed(
    device: Primitives,
    result: Array,
    x: Floats,
    weight: Floats,
    bias: Floats = None,
    stride: PerAxis = None,
    padding: PerAxis = None,
    dilation: PerAxis = None,
    groups: Integer = 1,
    precision: Precision = "exact",
    output_padding: PerAxis = None,
) -> None:
    """With weight [inputs, outputs / groups, *window]. It is the gradient for convolution's x."""
    if (problem := _problem(locals(), is_transposed=True)).is_empty:
        _fill(device, result, bias)
        return
    windows, y = problem.windows, problem.grouped(x)
    matrices = problem.matrices(widened(device, weight)).swapaxes(1, 2)
    sums = device.xp.zeros(windows.padded_shape(result.shape, x.shape[2:]), wide_type(x))
    for part in problem.parts(device):
        given = widened(device, y[part])
        rows = given.reshape(*given.shape[:2], -1)
        columns = products(device, matrices[part[0]], rows, _is_fast(x, precision))
        columns = columns.reshape(len(rows), *weight.shape[1:], *given.shape[2:])
        windows.add(device, problem.grouped(sums)[part[:3]], columns, part[3:])
    if bias is not None:
        sums += widened(device, bias).reshape(-1, *[1] * windows.rank)
    device.xp.copyto(result, windows.inside(sums, result.shape), "unsafe")


@_entry("weight")
def convolution_weight_backward(
    device: Primitives,
    result: Array,
    dy: Floats,
    x: Floats,
    window: PerAxis,
    stride: PerAxis = None,
    padding: PerAxis = None,
    dilation: PerAxis = None,
    groups: Integer = 1,
    precision: Precision = "exact",
) -> None:
    """The gradient for convolution's weight, whose last axes are `window`."""
    if (problem := _problem(locals())).is_empty:
        result.fill(0)
        return
    sums = problem.matrices(device.xp.zeros(result.shape, wide_type(x)))
    for part, columns in problem.columns(device, x):
        rows = widened(device, problem.grouped(dy)[part]).reshape(len(columns), sums.shape[1], -1)
        target = sums[part[0]]
        target += products(device, rows, columns.swapaxes(1, 2), _is_fast(x, precision))
    device.xp.copyto(result, sums.reshape(result.shape), "unsafe")
