"""Pooling over a tensor's last one to three axes, and summing windows back into place."""

import math
from typing import Annotated, Any

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import Described, Shape, invalid
from seqwire._shared.operations.parameters import Array, Flag, Floats, Integer, Parameter, Result
from seqwire._shared.operations.pieces import piece_size, pieces, wide_bytes, wide_type, widened
from seqwire._shared.operations.primitives import Primitives
from seqwire._shared.operations.table import Arguments, operation
from seqwire._shared.operations.windows import PerAxis, Windows, per_axis


def _geometry(arguments: Arguments) -> tuple[Windows, Shape, Shape]:
    """The windows, the shape that they slide over, and their number along each axis."""
    windows = Windows.of("window", arguments["window"], arguments)
    name, rank = "dy" if "dy" in arguments else "x", windows.rank
    if len(shape := arguments[name].shape) < rank:
        raise invalid(f"{name}.shape", shape, f"at least the window's {rank} axes")
    if name == "dy":
        shape = (*shape[:-rank], *per_axis("size", arguments["size"], rank, 1))
    size_name = "size" if name == "dy" else "x.shape"
    return windows, shape, windows.counts(size_name, shape[-rank:], arguments["ceil"])


def _check(arguments: Arguments) -> list[Described]:
    windows, shape, counts = _geometry(arguments)
    if arguments.get("divisor") == 0:
        raise invalid("divisor", 0, "another integer, or none")
    pooled = checks.valid_shape("result.shape", (*shape[: -windows.rank], *counts))
    if (dy := arguments.get("dy")) is None:
        return [Described(pooled, arguments["x"].dtype)]
    checks.matches("dy", dy, pooled, dy.dtype)
    return [Described(checks.valid_shape("result.shape", shape), dy.dtype)]


def _scratch(arguments: Arguments) -> int:
    """The padded tensor, a few tables for one plane of it, and a piece's temporaries."""
    windows, shape, counts = _geometry(arguments)
    if 0 in shape:
        return 0
    padded, pooled = windows.padded_shape(shape, counts), (*shape[: -windows.rank], *counts)
    tables = 8 * math.prod(padded[-windows.rank :])
    like = arguments["dy" if "dy" in arguments else "x"]
    piece = piece_size(pooled, cost := windows.cost(counts) + 2)
    piece += cost * math.prod(counts[1:]) * ("dy" in arguments)
    return wide_bytes(like, math.prod(padded), 3 * math.prod(pooled), tables, 4 * piece)


def _planes(array: Array, windows: Windows) -> Array:
    return array.reshape(-1, *array.shape[-windows.rank :])


def _taps(device: Primitives, windows: Windows, x: Array, counts: Shape, value: float) -> Array:
    """[*taps, planes, *counts]."""
    return windows.view(device, _planes(windows.padded(device, x, counts, value), windows), counts)


def _countdown(device: Primitives, windows: Windows, size: Shape, counts: Shape) -> Array:
    """For each tap, [*taps, 1, *counts]: the elements from its own to the end of its plane, or 0
    in the padding. The largest among equals is thus the first."""
    total = math.prod(size)
    dtype = np.int32 if total <= checks.MAX_SIZE else np.int64
    padded = device.xp.zeros(windows.padded_shape((1, *size), counts), dtype)
    windows.inside(padded, size)[0] = device.xp.arange(total, 0, -1, dtype).reshape(size)
    return windows.view(device, padded, counts)


def _summed(
    device: Primitives, result: Array, windows: Windows, counts: Shape, values: Any
) -> None:
    """`values` gives the taps [*taps, planes, *counts] of the windows in some slices."""
    planes = _planes(result, windows)
    sums = device.xp.zeros(windows.padded_shape(planes.shape, counts), wide_type(result))
    for part in pieces(device, (len(planes), *counts), windows.cost(counts) + 2):
        windows.add(device, sums[part[0]], values(part), part[1:])
    device.xp.copyto(planes, windows.inside(sums, planes.shape), "unsafe")


def _check_max(arguments: Arguments) -> list[Described]:
    [result] = _check(arguments)
    return [result, Described(result.shape, "int64")]


def _max_on_cuda(arguments: Arguments) -> None:
    """Forward or backward."""
    device, result = arguments["device"], arguments["result"]
    if not result.size:
        return
    windows, shape, counts = _geometry(arguments)
    kernel, source = ("backward", "dy") if "dy" in arguments else ("forward", "x")
    axes = zip(shape[-windows.rank :], counts, *windows[:4], strict=True)
    geometry = tuple(number for axis in axes for number in axis)
    source, indexes = device.dense(arguments[source]), device.dense(arguments["indexes"])
    reach = 3 * max(windows.padded_shape(shape, counts)) + max(*windows.stride, *windows.dilation)
    index = np.dtype("i4" if max(source.size, result.size, reach) < 2**30 else "i8")
    given = -(-result.size // 256), 256, geometry, result.size, source, result, indexes
    device.launch("max_pool.cu", kernel, result, *given, RANK=windows.rank, Index=index)


@operation(
    results={"result": Result(), "indexes": Result(dtype="int64")},
    rule=_check_max,
    scratch=_scratch,
    cuda=_max_on_cuda,
    primitives_only=True,
)
def max_pool(
    device: Primitives,
    result: Array,
    indexes: Array,
    x: Floats,
    window: PerAxis,
    stride: PerAxis = None,
    padding: PerAxis = None,
    dilation: PerAxis = None,
    ceil: Flag = False,
) -> None:
    """Each window's first maximum or NaN, and its flat index in the pooled axes, or -1 for none."""
    windows, shape, counts = _geometry(locals())
    if not x.size:
        return
    size, axes = shape[-windows.rank :], tuple(range(windows.rank))
    taps = _taps(device, windows, x, counts, -math.inf)
    countdown = _countdown(device, windows, size, counts)
    result, indexes = _planes(result, windows), _planes(indexes, windows)
    for part in pieces(device, result.shape, windows.cost(counts) + 2):
        values = widened(device, taps[(..., *part)])
        largest = values.max(axes)
        is_largest = (values == largest) | (values != values)
        first = (is_largest * device.xp.ascontiguousarray(countdown[(..., *part[1:])])).max(axes)
        device.xp.copyto(result[part], largest, "unsafe")
        indexes[part] = device.xp.where(first > 0, math.prod(size) - first, -1)


@operation(rule=_check, scratch=_scratch, cuda=_max_on_cuda, primitives_only=True)
def max_pool_backward(
    device: Primitives,
    result: Array,
    dy: Annotated[Array, Parameter("tensor", "*", checks.FLOATS)],
    indexes: Annotated[Array, Parameter("tensor", "*", ("int64",), own_type=True)],
    size: PerAxis,
    window: PerAxis,
    stride: PerAxis = None,
    padding: PerAxis = None,
    dilation: PerAxis = None,
    ceil: Flag = False,
) -> None:
    """The gradient for an x whose last axes are `size`. An index not in its window adds nothing."""
    windows, shape, counts = _geometry(locals())
    if not result.size:
        return
    size = shape[-windows.rank :]
    countdown = _countdown(device, windows, size, counts)
    dy, indexes = _planes(widened(device, dy), windows), _planes(indexes, windows)

    def values(part: tuple[slice, ...]) -> Array:
        own = device.xp.ascontiguousarray(countdown[(..., *part[1:])])
        return device.xp.where(own == math.prod(size) - indexes[part], dy[part], dy.dtype.type(0))

    _summed(device, result, windows, counts, values)


def _divisors(arguments: Arguments) -> Array:
    """The taps that count in each window, [*counts]. None beyond the padding do."""
    xp, (windows, shape, counts) = arguments["device"].xp, _geometry(arguments)
    if arguments["divisor"]:
        return xp.full(counts, arguments["divisor"], np.int64)
    size, divisors = shape[-windows.rank :], xp.ones((), np.int64)
    for length, count, taps, step, _, before, after in zip(size, counts, *windows, strict=True):
        starts = xp.arange(count, dtype=np.int64) * step - before
        low, high = (-before, length + after) if arguments["counts_padding"] else (0, length)
        divisors = divisors[..., None] * xp.maximum(
            xp.minimum(starts + taps, high) - xp.maximum(starts, low), 1
        )
    return divisors


@operation(rule=_check, scratch=_scratch)
def average_pool(
    device: Primitives,
    result: Array,
    x: Floats,
    window: PerAxis,
    stride: PerAxis = None,
    padding: PerAxis = None,
    ceil: Flag = False,
    counts_padding: Flag = True,
    divisor: Integer = None,
) -> None:
    """Each window's mean, or its sum over a `divisor`. With `ceil`, a last one may stick out."""
    windows, _, counts = _geometry(locals())
    if not x.size:
        return
    divisors = _divisors(locals())
    taps, result = _taps(device, windows, x, counts, 0), _planes(result, windows)
    for part in pieces(device, result.shape, windows.cost(counts) + 2):
        sums = widened(device, taps[(..., *part)]).sum(tuple(range(windows.rank)), np.float64)
        device.xp.copyto(result[part], sums / divisors[part[1:]], "unsafe")


@operation(rule=_check, scratch=_scratch)
def average_pool_backward(
    device: Primitives,
    result: Array,
    dy: Floats,
    size: PerAxis,
    window: PerAxis,
    stride: PerAxis = None,
    padding: PerAxis = None,
    ceil: Flag = False,
    counts_padding: Flag = True,
    divisor: Integer = None,
) -> None:
    """The gradient for an x whose last axes are `size`."""
    windows, _, counts = _geometry(locals())
    if not result.size:
        return
    divisors = _divisors(locals())
    shares = _planes(widened(device, dy), windows) / divisors.astype(wide_type(dy))
    every = device.xp.broadcast_to(shares, (*windows.taps, *shares.shape))
    _summed(device, result, windows, counts, lambda part: every[(..., *part)])


def _unfolded(arguments: Arguments) -> Arguments:
    """fold's arguments, as those of a backward pass for one tap of each window."""
    x, rank = arguments["x"], len(arguments["size"])
    if not 1 <= rank <= 3:
        raise invalid("size", arguments["size"], "one to three integers")
    if len(x.shape) < 2 * rank or 0 in (window := x.shape[-2 * rank : -rank]):
        raise invalid("x.shape", x.shape, f"{rank} axes of taps, and then as many of windows")
    dy = Described((*x.shape[: -2 * rank], *x.shape[-rank:]), x.dtype)
    given = {**arguments, "dy": dy, "window": window, "ceil": False}
    if (counts := _geometry(given)[2]) != x.shape[-rank:]:
        raise invalid("x.shape", x.shape, f"{counts} windows on the last axes")
    return given


@operation(
    rule=lambda arguments: _check(_unfolded(arguments)),
    scratch=lambda arguments: (
        _scratch(_unfolded(arguments)) + wide_bytes(x := arguments["x"], math.prod(x.shape))
    ),
)
def fold(
    device: Primitives,
    result: Array,
    x: Floats,
    size: PerAxis,
    stride: PerAxis = None,
    padding: PerAxis = None,
    dilation: PerAxis = None,
) -> None:
    """Overlap-add: the taps x [..., *window, *windows], summed at their places in [..., *size]."""
    windows, _, counts = _geometry(_unfolded(locals()))
    if result.size:
        planes = widened(device, x).reshape(-1, *windows.taps, *counts)
        every = device.xp.moveaxis(planes, 0, windows.rank)
        _summed(device, result, windows, counts, lambda part: every[(..., *part)])
