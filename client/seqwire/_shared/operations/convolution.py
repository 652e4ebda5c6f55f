"""Convolution in one to three dimensions, as matrix products with a view of the windows.

Tensors are [batch, channels, *size], and the weight is [outputs, inputs / groups, *window].
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from seqwire._shared import checks
from seqwire._shared.checks import Described, Shape, invalid
from seqwire._shared.operations.parameters import Array, Floats, Integer, Precision
from seqwire._shared.operations.pieces import piece_size, wide_bytes
from seqwire._shared.operations.primitives import Primitives
from seqwire._shared.operations.table import Arguments, operation
from seqwire._shared.operations.windows import PerAxis, Windows, per_axis

_Definition: TypeAlias = Callable[..., None]


class _Problem(NamedTuple):
    """The shapes of a convolution y of x, whichever of the three tensors a call computes."""

    windows: Windows
    groups: int
    x: Shape
    weight: Shape
    y: Shape

    @property
    def is_empty(self) -> bool:
        return 0 in self.x or 0 in self.y

    def grouped(self, array: Array) -> Array:
        """[batch, channels, *size] as [groups, channels of each, batch, *size]."""
        batch, channels, *size = array.shape
        split = array.reshape(batch, self.groups, channels // self.groups, *size)
        return split.transpose(1, 2, 0, *range(3, split.ndim))

    def split(self, array: Array) -> Array:
        """A weight or a bias, with its first axis as [groups, those of each]."""
        return array if array is None else array.reshape(self.groups, -1, *array.shape[1:])

    def taps(self, device: Primitives, windows: Windows, x: Array, counts: Shape) -> Array:
        """So many windows of x, as [groups, channels of each, *taps, batch, *counts]."""
        padded = _shifted(device, x, windows.before, windows.reach(counts))
        return windows.view(device, self.grouped(padded), counts)

    @functools.lru_cache(256)  # noqa: B019
    def backward(self) -> tuple[Windows, Shape]:
        """The transposed convolution as an ordinary one of y with a stride of 1: its windows, and
        their counts. Each gives `stride` neighbouring elements of x, as if they were channels."""
        own, rank = self.windows, self.windows.rank
        axes = []
        for size, taps, span, step, apart, before in zip(
            self.x[2:], own.taps, own.spans, own.stride, own.dilation, own.before, strict=True
        ):
            taps, apart = (taps, apart) if step == 1 else (-(-span // step), 1)
            first, end = before // step, -(-(before + size) // step)
            axes.append((taps, apart, (taps - 1) * apart - first, end - first))
        window, dilation, padding, counts = zip(*axes, strict=True)
        return Windows(window, (1,) * rank, dilation, padding, (0,) * rank), counts


def _shifted(device: Primitives, x: Array, before: Shape, size: Shape) -> Array:
    """x after so many zeros, which cut it if negative, and cut or padded to that size."""
    axes = zip(before, size, strict=True)
    x = x[(..., *(slice(max(-start, 0), max(length - start, 0)) for start, length in axes))]
    if x.shape[2:] == size:
        return x
    device.copy(padded := device.empty((*x.shape[:2], *size), x.dtype), 0.0)
    axes = zip(before, x.shape[2:], strict=True)
    device.copy(padded[(..., *(slice(max(start, 0), max(start, 0) + n) for start, n in axes))], x)
    return padded


def _times(a: Shape, b: Shape) -> Shape:
    return tuple(left * right for left, right in zip(a, b, strict=True))


def _by_stride(array: Array, stride: Shape) -> Array:
    """The last axes, each cut into [count, step], as [..., *stride, *counts]."""
    lead = array.ndim - len(stride)
    pairs = [
        n
        for pair in zip(array.shape[lead:], stride, strict=True)
        for n in (pair[0] // pair[1], pair[1])
    ]
    cut = array.reshape(*array.shape[:lead], *pairs)
    return cut.transpose(*range(lead), *range(lead + 1, cut.ndim, 2), *range(lead, cut.ndim, 2))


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
        problem = windows, _, x, weight, y = _problem(arguments, made == "x")
        if problem.is_empty:
            return 0
        counts, copies = y[2:], [math.prod(weight)]
        if made == "x":
            windows, counts = problem.backward()
            steps = math.prod(problem.windows.stride)
            copies = [
                steps * math.prod(each)
                for each in [(*x[:2], *counts), (*weight[:2], *windows.taps)]
            ]
            x, y = y, x
        padded = math.prod((*x[:2], *windows.reach(counts)))
        cost = x[1] * math.prod(windows.taps) + y[1] * math.prod(problem.windows.stride)
        piece = piece_size((x[0], *counts), cost)
        return wide_bytes(arguments["x"], padded, copies[0], 3 * copies[-1], 2 * piece)

    return operation(rule=rule, scratch=scratch, primitives_only=True)


def _fill(device: Primitives, result: Array, bias: Array) -> None:
    """The result where there is nothing to sum."""
    device.copy(result.swapaxes(1, -1), 0.0 if bias is None else bias)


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
    taps = problem.taps(device, problem.windows, x, result.shape[2:])
    factor, bias = map(problem.split, (weight, bias))
    device.contract(problem.grouped(result), factor, taps, bias, precision == "fast")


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
    (windows, counts), stride = problem.backward(), problem.windows.stride
    rank, size = windows.rank, _times(counts, stride)
    whole = (
        result if size == result.shape[2:] else device.empty((*result.shape[:2], *size), x.dtype)
    )
    y = _by_stride(problem.grouped(whole), stride)
    y = y.transpose(0, 1, *range(3, 3 + rank), 2, *range(3 + rank, y.ndim))
    bias = bias if bias is None else problem.split(bias)[(..., *[None] * rank)]
    factor, taps = (
        _reversed(device, problem, windows, weight),
        problem.taps(device, windows, x, counts),
    )
    device.contract(y, factor, taps, bias, precision == "fast")
    if whole is not result:
        axes = zip(problem.windows.before, stride, strict=True)
        cut = tuple(-(before % step) for before, step in axes)
        device.copy(result, _shifted(device, whole, cut, result.shape[2:]))


def _reversed(device: Primitives, problem: _Problem, windows: Windows, weight: Array) -> Array:
    """The weight for `problem.backward`: [groups, outputs, *stride, inputs, *taps]."""
    stride, rank = problem.windows.stride, windows.rank
    if (size := _times(windows.taps, stride)) != weight.shape[2:]:
        device.copy(spread := device.empty((*weight.shape[:2], *size), weight.dtype), 0.0)
        axes = zip(weight.shape[2:], problem.windows.dilation, windows.dilation, strict=True)
        places = (slice(0, taps * (old // new), old // new) for taps, old, new in axes)
        device.copy(spread[(..., *places)], weight)
        weight = spread
    cut = _by_stride(problem.split(weight), stride)[(..., *[slice(None, None, -1)] * rank)]
    return device.dense(cut.transpose(0, *range(2, 3 + rank), 1, *range(3 + rank, cut.ndim)))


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
    taps, cut = problem.taps(device, problem.windows, x, dy.shape[2:]), x.ndim
    taps = taps.transpose(0, *range(cut, taps.ndim), *range(1, cut))
    device.contract(problem.split(result), problem.grouped(dy), taps, None, precision == "fast")
