"""Resize, one axis at a time: each result is a weighted sum of a few elements."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.checks import FLOATS, invalid, unsupported
from seqwire._shared.operations.formulas import distinct_axes
from seqwire._shared.operations.resampling import interpolation_kernel
from seqwire_server.onnx.operators.shapes import repeated
from seqwire_server.onnx.operators.table import Context, Known, operator
from seqwire_server.onnx.values import Value, call, cast, literal, reshape, resized, summed, where

MAX_TAPS = 1 << 21  # For one axis, in all.

_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Axis(NamedTuple):
    """`start` and `end` are the region of interest, as shares of the axis."""

    old: int
    new: int
    scale: float
    start: float
    end: float

    def places(self, transformation: str) -> NDArray[Any]:
        """Where in the old axis each new element lies."""
        old, new, scale, start, end = self
        results, width = np.arange(new, dtype=np.float64), old * scale
        match transformation:
            case "half_pixel":
                return (results + 0.5) / scale - 0.5
            case "half_pixel_symmetric":
                return old / 2 * (1 - new / width) + (results + 0.5) / scale - 0.5
            case "pytorch_half_pixel":
                return (results + 0.5) / scale - 0.5 if new > 1 else results
            case "align_corners":
                return results * (old - 1) / (new - 1) if new > 1 else results
            case "asymmetric":
                return results / scale
            case "tf_half_pixel_for_nn":
                return (results + 0.5) / scale
            case "tf_crop_and_resize":
                shares = results / (width - 1) if new > 1 else results + 0.5
                return (start + shares * (end - start)) * (old - 1)
        raise unsupported("coordinate_transformation_mode", transformation, "one of ONNX's")


@operator("Resize")
def _resize(
    x: Value,
    roi: Known = None,
    scales: Known = None,
    sizes: Known = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    context: Context,
) -> Value:
    transformation, dtype = coordinate_transformation_mode, x.dtype
    if context.opset < 11:
        scales, transformation, nearest_mode = roi, "asymmetric", "floor"
    distinct_axes(x.shape, axes and tuple(axes))  # type: ignore[arg-type]
    axes = [axis % x.ndim for axis in axes or range(x.ndim)]
    olds, crops = [x.shape[axis] for axis in axes], transformation == "tf_crop_and_resize"
    starts, ends = (
        (roi[: len(axes)], roi[len(axes) :])
        if crops and roi
        else ([0] * len(axes), [1] * len(axes))
    )
    if not sizes:
        sizes = [
            int(np.float32(old) * np.float32(scale))
            for old, scale in zip(olds, scales, strict=True)
        ]
    else:
        scales = [new / old for new, old in zip(sizes, olds, strict=True)]
        if keep_aspect_ratio_policy != "stretch":
            scales = [(min if keep_aspect_ratio_policy == "not_larger" else max)(scales)] * len(
                axes
            )
            sizes = [int(scales[0] * old + 0.5) for old in olds]
    if checks.choice("mode", mode, ("nearest", "linear", "cubic")) != "nearest":
        x = x if dtype in FLOATS else cast(x, "float32")
    outside = []
    for axis, *numbers in zip(axes, olds, sizes, scales, starts, ends, strict=True):
        own, after = _Axis(*numbers), [1] * (x.ndim - 1 - axis)
        spread = min(own.scale, 1) if antialias else 1
        reach = math.ceil({"nearest": 1, "linear": 1, "cubic": 2}[mode] / spread)
        if not 0 < 2 * reach * own.new <= MAX_TAPS:
            raise invalid(
                "the result's size", own.new, f"1 to {MAX_TAPS // (2 * reach)} on an axis"
            )
        places = own.places(transformation)
        if np.array_equal(places, np.arange(own.old)):
            continue
        if mode == "nearest":
            x = _picked(x, axis, _ROUNDINGS[nearest_mode](places).clip(0, own.old - 1))
        else:
            taps = np.floor(places)[:, None] + np.arange(1 - reach, 1 + reach)
            weights = interpolation_kernel(mode, (taps - places[:, None]) * spread, cubic_coeff_a)
            if exclude_outside:
                weights *= (taps >= 0) & (taps < own.old)
            weights /= weights.sum(1, keepdims=True)
            [read] = call(
                "take", x=x, indexes=[literal(taps.clip(0, own.old - 1), "int64")], axis=axis
            )
            sums = summed(
                "total", read * literal(weights.reshape(*taps.shape, *after), x.dtype), [axis + 1]
            )
            x = reshape(sums, resized(x.shape, axis, own.new))
        if crops:
            outside.append(
                literal(((places < 0) | (places > own.old - 1)).reshape(-1, *after), "bool")
            )
    for mask in outside:
        x = where(mask, extrapolation_value, x)
    return cast(x, dtype)


@operator("Upsample")
def _upsample(x: Value, scales: Known, *, mode: str = "nearest", context: Context) -> Value:
    return _resize(x, scales, mode=mode, context=context)


def _picked(x: Value, axis: int, places: NDArray[Any]) -> Value:
    times = len(places) // x.shape[axis]
    if times and np.array_equal(places, np.arange(x.shape[axis]).repeat(times)):
        return repeated(x, axis, times, each=True)
    return call("take", x=x, indexes=[literal(places, "int64")], axis=axis)[0]
