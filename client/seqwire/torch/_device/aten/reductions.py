"""Sums, extremes, statistics and norms."""

import math
from typing import Any

import torch
from torch import Tensor

from seqwire.torch._device.calls import ops
from seqwire.torch._device.dimensions import Dims, axes_of, axis_of, with_axis
from seqwire.torch._device.lowerings import decomposed, lowers
from seqwire.torch._device.promotion import floating

_Type = torch.dtype | None

decomposed("norm.Scalar norm.ScalarOpt_dim norm.ScalarOpt_dtype norm.ScalarOpt_dim_dtype dist")
decomposed("var.dim renorm allclose")


def _total(name: str, whole: str, by_dim: str) -> None:
    @lowers(by_dim)
    def lowering(x: Tensor, dims: Dims, keepdim: bool, dtype: _Type, *, out: Any = None) -> Any:
        dtype = dtype or getattr(out, "dtype", None)
        if name == "mean" and not (dtype or x.dtype).is_floating_point:
            raise RuntimeError(f"mean(): expected a floating point dtype, not {dtype or x.dtype}")
        is_counted = name != "mean" and dtype == torch.int64 and not x.is_floating_point()
        x = x if is_counted else x.to(dtype or x.dtype)
        result = getattr(ops, name)(x, axes_of(x, dims), keepdim)
        return result.to(dtype or result.dtype)

    @lowers(whole)
    def of_all(x: Tensor, dtype: _Type, *, out: Any = None) -> Any:
        return lowering(x, None, False, dtype, out=out)


_total("sum", "sum", "sum.dim_IntList")
_total("prod", "prod", "prod.dim_int")
_total("mean", "mean", "mean.dim")


@lowers("nansum")
def _nansum(x: Tensor, dims: Dims, keepdim: bool, dtype: _Type) -> Tensor:
    return (x.masked_fill(x.isnan(), 0) if x.is_floating_point() else x).sum(
        axes_of(x, dims), keepdim, dtype=dtype
    )


@lowers("count_nonzero count_nonzero.dim_IntList")
def _count_nonzero(x: Tensor, dims: Dims) -> Any:
    return ops.sum(x.bool(), axes_of(x, dims))


def _filled_axes(x: Tensor, dims: Dims) -> list[int]:
    axes = axes_of(x, dims)
    if all(x.shape[axis] for axis in axes):
        return axes
    if dims is None or dims == []:
        raise RuntimeError("Expected reduction dim to be specified for input.numel() == 0")
    raise IndexError(f"Expected reduction dim {dims} to have non-zero size")


def _extreme(name: str) -> None:
    @lowers(f"{name} a{name}")
    def values(x: Tensor, dims: Dims = None, keepdim: bool = False) -> Any:
        return getattr(ops, name)(x, _filled_axes(x, dims), keepdim)

    @lowers(f"arg{name}")
    def positions(x: Tensor, dim: int | None, keepdim: bool) -> Any:
        _filled_axes(x, dim)
        if dim is None or not x.dim():
            return getattr(ops, f"arg{name}")(x.flatten()).view([1] * (x.dim() * keepdim))
        return getattr(ops, f"arg{name}")(with_axis(x), axis_of(x, dim), keepdim)

    @lowers(f"{name}.dim")
    def both(x: Tensor, dim: int, keepdim: bool) -> Any:
        return values(x, dim, keepdim), positions(x, dim, keepdim)


_extreme("max")
_extreme("min")


@lowers("aminmax")
def _aminmax(x: Tensor, dim: int | None, keepdim: bool) -> Any:
    axes = _filled_axes(x, dim)
    return ops.min(x, axes, keepdim), ops.max(x, axes, keepdim)


def _truth(name: str, extreme: str, if_empty: str) -> None:
    """An extreme of no elements is refused, while their sum is 0 and their product 1."""

    @lowers(f"{name} {name}.dim {name}.dims _is_{name}_true")
    def lowering(x: Tensor, dims: Dims = None, keepdim: bool = False) -> Any:
        axes = [] if dims == [] else axes_of(x, dims)
        result = getattr(ops, extreme if x.numel() else if_empty)(x.bool(), axes, keepdim)
        return result.to(torch.uint8 if x.dtype == torch.uint8 else torch.bool)


_truth("any", "max", "sum")
_truth("all", "min", "prod")


def _spread(name: str) -> None:
    def wide(x: Tensor, dims: Dims, correction: Any, keepdim: bool) -> tuple[Tensor, Tensor]:
        if not x.is_floating_point():
            raise RuntimeError(f"{name} only supports floating point dtypes, not {x.dtype}")
        correction = 1 if correction is None else correction
        mean, variance = ops.moments(x, axes_of(x, dims), keepdim, correction)
        return variance.sqrt() if name == "std" else variance, mean

    @lowers(f"{name}.correction")
    def alone(x: Tensor, *how: Any) -> Tensor:
        return wide(x, *how)[0].to(x.dtype)

    @lowers(f"{name}_mean.correction")
    def with_mean(x: Tensor, *how: Any) -> tuple[Tensor, ...]:
        return tuple(each.to(x.dtype) for each in wide(x, *how))


_spread("var")
_spread("std")


@lowers("linalg_vector_norm")
def _norm(x: Tensor, order: Any, dims: Dims, keepdim: bool, dtype: _Type) -> Any:
    dtype = dtype or x.dtype
    if not x.is_floating_point() or torch.promote_types(x.dtype, dtype) != dtype:
        raise RuntimeError(f"linalg.vector_norm: cannot take the norm of {x.dtype} as {dtype}")
    if order == 0:
        return ops.sum(x.bool(), axes_of(x, dims), keepdim).to(dtype)
    return ops.norm(x.to(dtype), axes_of(x, dims), keepdim, order)


@lowers("logsumexp")
def _logsumexp(x: Tensor, dims: Dims, keepdim: bool) -> Tensor:
    dtype, axes = floating(x.dtype), axes_of(x, dims)
    x = x.to(torch.promote_types(dtype, torch.float32))
    if not x.numel():
        return x.sum(axes, keepdim).log().to(dtype)
    largest = x.amax(axes, True).nan_to_num(math.nan, 0, 0)
    result = (x - largest).exp().sum(axes, True).log() + largest
    return (result if keepdim else result.squeeze(axes)).to(dtype)


@lowers("trace")
def _trace(x: Tensor) -> Tensor:
    if x.dim() != 2:
        raise RuntimeError(f"trace: expected a matrix, but got tensor with dim {x.dim()}")
    return x.diagonal().sum()


@lowers("_assert_async _assert_async.msg")
def _assert(x: Tensor, message: str = "a nonzero value") -> None:
    if x.numel() != 1:
        raise RuntimeError(f"Boolean value of Tensor with {x.numel()} values is ambiguous")
    ops.require(x.bool(), message)
