"""Interpolation to another size, one axis at a time."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from seqwire.torch._device.calls import ops
from seqwire.torch._device.images import laid_out, require_floats
from seqwire.torch._device.lowerings import decomposed, lowers
from seqwire.torch._device.promotion import wide

decomposed("upsample_nearest2d.vec upsample_bilinear2d.vec")


def resampled(
    entry: Callable[..., Tensor],
    x: Tensor,
    size: Sequence[int],
    mode: str,
    scales: Sequence[float | None] | None = None,
    **flags: bool,
) -> Tensor:
    """`entry` is `ops.resample` or its backward pass, for the last axes."""
    axes = [
        (axis, length, max(scale or 0, 0))
        for axis, length, scale in zip(range(-len(size), 0), size, scales or [0] * 3, strict=False)
        if length != x.shape[axis] or (scale and (mode == "cubic" or flags.get("antialias")))
    ]
    y = wide(x) if len(axes) > 1 else x
    for axis, length, scale in sorted(axes, key=lambda each: each[1] / max(x.shape[each[0]], 1)):
        y = entry(y, length, axis, mode, scale, **flags)
    return y.to(x.dtype)


def _lower(name: str, mode: str, antialias: bool = False) -> None:
    def either(entry: Any, x: Tensor, size: Sequence[int], options: Sequence[Any]) -> Tensor:
        if x.dim() != len(size) + 2:
            raise RuntimeError(f"expected {len(size) + 2} axes, but got the shape {list(x.shape)}")
        if "nearest" in mode:
            given = x if x.is_floating_point() else x.double()
            return laid_out(resampled(entry, given, size, mode, options).to(x.dtype), x)
        require_floats(x, f"{mode} interpolation")
        flags = {"align_corners": options[0], "antialias": antialias}
        return laid_out(resampled(entry, x, size, mode, options[1:], **flags), x)

    @lowers(name)
    def forward(x: Tensor, size: list[int], *options: Any) -> Tensor:
        return either(ops.resample, x, size, options)

    @lowers(f"{name}_backward")
    def backward(dy: Tensor, _: list[int], shape: list[int], *options: Any) -> Tensor:
        return either(ops.resample_backward, dy, shape[2:], options)


for _rank, _name in enumerate(["linear", "bilinear", "trilinear"], 1):
    _lower(f"upsample_nearest{_rank}d", "nearest")
    _lower(f"_upsample_nearest_exact{_rank}d", "nearest_exact")
    _lower(f"upsample_{_name}{_rank}d", "linear")
_lower("upsample_bicubic2d", "cubic")
_lower("_upsample_bilinear2d_aa", "linear", antialias=True)
_lower("_upsample_bicubic2d_aa", "cubic", antialias=True)
