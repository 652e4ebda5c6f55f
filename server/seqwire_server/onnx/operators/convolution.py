"""Convolution and pooling."""

import math
from collections.abc import Sequence

from seqwire._shared import checks
from seqwire._shared.checks import FLOATS, Shape
from seqwire._shared.operations.windows import Windows
from seqwire_server.onnx.operators.table import Context, Known, operator
from seqwire_server.onnx.values import (
    Value,
    apply,
    arange,
    call,
    cast,
    filled,
    padded,
    reshape,
    sliced,
)

_Ints = Sequence[int] | None
_AUTO_PADS = "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"


def _per_axis(given: _Ints, x: Value, default: int = 1) -> Shape:
    return tuple(given or [default] * (x.ndim - 2))


def _halves(totals: list[int], auto_pad: str) -> Shape:
    """Those before each axis, and then those after."""
    less, more = [n // 2 for n in totals], [n - n // 2 for n in totals]
    return (*less, *more) if auto_pad == "SAME_UPPER" else (*more, *less)


def _padding(
    x: Value, window: Shape, stride: Shape, dilation: Shape, auto_pad: str, pads: _Ints
) -> Shape:
    if not checks.choice("auto_pad", auto_pad, _AUTO_PADS).startswith("SAME"):
        return tuple(pads) if pads and auto_pad == "NOTSET" else (0,) * 2 * len(window)
    axes = zip(x.shape[2:], window, stride, dilation, strict=True)
    totals = [max((k - 1) * apart + 1 - (size % step or step), 0) for size, k, step, apart in axes]
    return _halves(totals, auto_pad)


def _with_bias(y: Value, bias: Value | None) -> Value:
    """Apart from the convolution, so that it is fused with what follows."""
    return y + reshape(bias, (y.shape[1], *[1] * (y.ndim - 2))) if bias else y


@operator("Conv")
def _convolution(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: _Ints = None,
    group: int = 1,
    kernel_shape: _Ints = None,
    pads: _Ints = None,
    strides: _Ints = None,
) -> Value:
    stride, dilation = _per_axis(strides, x), _per_axis(dilations, x)
    padding = _padding(x, weight.shape[2:], stride, dilation, auto_pad, pads)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": group}
    return _with_bias(call("convolution", x=x, weight=weight, **options)[0], bias)


@operator("ConvTranspose")
def _convolution_transposed(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: _Ints = None,
    group: int = 1,
    kernel_shape: _Ints = None,
    output_padding: _Ints = None,
    output_shape: _Ints = None,
    pads: _Ints = None,
    strides: _Ints = None,
) -> Value:
    stride, rank = _per_axis(strides, x), x.ndim - 2
    options = {"stride": stride, "dilation": _per_axis(dilations, x), "groups": group}
    extra = _per_axis(output_padding, x, 0)
    [y] = call("convolution_transposed", x=x, weight=weight, output_padding=extra, **options)
    if not output_shape and checks.choice("auto_pad", auto_pad, _AUTO_PADS).startswith("SAME"):
        output_shape = [size * step for size, step in zip(x.shape[2:], stride, strict=True)]
    if output_shape:
        spare = [own - size for own, size in zip(y.shape[2:], output_shape[-rank:], strict=True)]
        for axis, count in enumerate(spare, 2):
            y = padded(y, axis, 0, max(-count, 0))
        pads = _halves([max(count, 0) for count in spare], auto_pad)
    for axis in range(rank) if pads else ():
        y = sliced(y, 2 + axis, pads[axis], -pads[rank + axis] or None)  # type: ignore[index]
    return _with_bias(y, bias)


@operator("Col2Im")
def _columns_to_image(
    x: Value,
    size: Known,
    window: Known,
    *,
    dilations: _Ints = None,
    pads: _Ints = None,
    strides: _Ints = None,
) -> Value:
    options = {"stride": strides, "padding": pads, "dilation": dilations}
    # Windows are cached, and 2.0 would find the entry of 2.
    window, size = (
        tuple(checks.integer(name, each, 1) for each in given)
        for name, given in [("block_shape", window), ("image_shape", size)]
    )
    given = {name: tuple(each) if each else None for name, each in options.items()}
    windows = Windows.of("block_shape", window, given)
    taps = reshape(x, (x.shape[0], -1, *window, *windows.counts("image_shape", size)))
    return call("fold", x=taps, size=size, **given)[0]


@operator("MaxPool")
def _max_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: _Ints = None,
    pads: _Ints = None,
    storage_order: int = 0,
    strides: _Ints = None,
    context: Context,
) -> list[Value]:
    window, stride, dilation = tuple(kernel_shape), _per_axis(strides, x), _per_axis(dilations, x)
    padding = _padding(x, window, stride, dilation, auto_pad, pads)
    options = {"window": window, "stride": stride, "padding": padding, "dilation": dilation}
    floats = x if x.dtype in FLOATS else cast(x, "float32")
    y, places = call("max_pool", x=floats, ceil=bool(ceil_mode) and auto_pad == "NOTSET", **options)
    if not any(context.outputs[1:]):
        return [cast(y, x.dtype)]
    size = x.shape[2:]
    if storage_order:  # The first axis is then the fastest.
        coordinates = (
            apply("remainder", places / math.prod(size[n + 1 :]), size[n]) * math.prod(size[:n])
            for n in range(len(size))
        )
        places = sum(coordinates, filled((), 0, "int64"))
    planes = reshape(arange(math.prod(x.shape[:2])), (*x.shape[:2], *[1] * len(size)))
    return [cast(y, x.dtype), places + planes * math.prod(size)]


@operator("AveragePool")
def _average_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: _Ints = None,
    pads: _Ints = None,
    strides: _Ints = None,
) -> Value:
    window, stride, dilation = tuple(kernel_shape), _per_axis(strides, x), _per_axis(dilations, x)
    padding = _padding(x, window, stride, dilation, auto_pad, pads)
    options = {"window": window, "stride": stride, "padding": padding}
    options["ceil"] = bool(ceil_mode) and auto_pad == "NOTSET"  # type: ignore[assignment]
    if max(dilation) == 1:
        return call("average_pool", x=x, counts_padding=bool(count_include_pad), **options)[0]

    # The table's pooling has no dilation. So convolve with ones, and the same for the divisors.
    counts, rank = call("max_pool", x=x, dilation=dilation, **options)[0].shape[2:], len(window)
    longer = padding[:rank] + tuple(map(sum, zip(padding[rank:], stride, strict=True)))

    def sums(planes: Value) -> Value:
        ones = filled((1, 1, *window), 1, x.dtype)
        y = _convolution(planes, ones, dilations=dilation, pads=longer, strides=stride)
        for axis, count in enumerate(counts, 2):
            y = sliced(y, axis, 0, count)
        return y

    taps = (
        math.prod(window) if count_include_pad else sums(filled((1, 1, *x.shape[2:]), 1, x.dtype))
    )
    return reshape(sums(reshape(x, (-1, 1, *x.shape[2:]))) / taps, (*x.shape[:2], *counts))
