"""Convolution, and rearranging windows and channels."""

import math
from typing import Any

import torch
from torch import Tensor

from seqwire._shared.operations.windows import Windows
from seqwire.torch._device.calls import ops
from seqwire.torch._device.images import laid_out, require_floats
from seqwire.torch._device.lowerings import decomposed, lowers
from seqwire.torch._device.state import setting

_Ints = list[int]

decomposed("conv_tbc pixel_shuffle pixel_unshuffle channel_shuffle")


@setting
def _precision() -> str:
    flags: Any = torch.backends.cudnn
    return "fast" if flags.conv.fp32_precision == "tf32" else "exact"


def _per_axis(x: Tensor, *lists: _Ints) -> list[_Ints]:
    return [each * (x.dim() - 2) if len(each) == 1 else each for each in lists]


@lowers("convolution _convolution")
def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: _Ints,
    padding: _Ints,
    dilation: _Ints,
    transposed: bool,
    extra: _Ints,
    groups: int,
    *_: bool,
) -> Tensor:
    require_floats(x, "convolution")
    given = x, weight, bias, stride, padding, dilation, groups, _precision()
    if not transposed:
        return laid_out(ops.convolution(*given), x, weight)
    if any(e >= max(s, d) for e, s, d in zip(*_per_axis(x, extra, stride, dilation), strict=True)):
        raise RuntimeError("output padding must be smaller than either stride or dilation")
    return laid_out(ops.convolution_transposed(*given, extra), x, weight)


@lowers("convolution_backward")
def _convolution_backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor,
    _: Any,
    stride: _Ints,
    padding: _Ints,
    dilation: _Ints,
    transposed: bool,
    extra: _Ints,
    groups: int,
    wanted: list[bool],
) -> tuple[Tensor | None, ...]:
    stride, padding, dilation, extra = _per_axis(x, stride, padding, dilation, extra)
    dbias = ops.sum(dy, [0, *range(2, dy.dim())]) if wanted[2] else None
    if transposed:  # No window reaches what `extra` has added beyond the padding.
        after = [p - e for p, e in zip(padding, extra, strict=True)]
        dy = dy[(..., *(slice(min(each, 0) or None) for each in after))]
        padding = padding + [max(each, 0) for each in after]
    common = stride, padding, dilation, groups, _precision()
    dx = dweight = None
    if wanted[0] and transposed:
        dx = ops.convolution(dy, weight, None, *common)
    elif wanted[0]:
        axes = zip(x.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True)
        unused = [(size + 2 * p - (taps - 1) * d - 1) % s for size, taps, s, p, d in axes]
        dx = ops.convolution_transposed(dy, weight, None, *common, unused)
    if wanted[1]:
        pair = (x, dy) if transposed else (dy, x)
        dweight = ops.convolution_weight_backward(*pair, weight.shape[2:], *common)
    return *(each if each is None else laid_out(each, x, weight) for each in (dx, dweight)), dbias


def _windows(window: _Ints, dilation: _Ints, padding: _Ints, stride: _Ints) -> Windows:
    given = {"dilation": tuple(dilation), "padding": tuple(padding), "stride": tuple(stride)}
    return Windows.of("kernel_size", tuple(window), given)


@lowers("im2col")
def _unfold(x: Tensor, *geometry: _Ints) -> Tensor:
    if x.dim() not in (3, 4):
        raise RuntimeError(f"unfold takes a tensor of 3 or 4 axes, not one of {list(x.shape)}")
    windows = _windows(*geometry)
    counts = windows.counts("input.shape", tuple(x.shape[-2:]))
    padded = x.new_zeros(windows.padded_shape(x.shape, counts))
    windows.inside(padded, x.shape).copy_(x)
    for span, step in zip(windows.spans, windows.stride, strict=True):
        padded = padded.unfold(x.dim() - 2, span, step).movedim(x.dim() - 2, -1)
    down, across = windows.dilation
    return padded[..., ::down, :, ::across, :].transpose(-3, -2).flatten(-2).flatten(-4, -2)


@lowers("col2im")
def _fold(x: Tensor, size: _Ints, *geometry: _Ints) -> Tensor:
    windows = _windows(*geometry)
    counts, taps = windows.counts("output_size", tuple(size)), math.prod(windows.taps)
    if x.dim() not in (2, 3) or x.shape[-2] % taps or x.shape[-1] != math.prod(counts):
        expected = f"[batch, channels * {taps}, {math.prod(counts)}]"
        raise RuntimeError(f"fold expected an input of the shape {expected}, not {list(x.shape)}")
    split = x.reshape(*x.shape[:-2], x.shape[-2] // taps, *windows.taps, *counts)
    split = split if x.is_floating_point() else split.double()
    folded: Tensor = ops.fold(split, size, windows.stride, windows.before, windows.dilation)
    return folded.to(x.dtype)
