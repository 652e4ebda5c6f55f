"""Writing and accumulating by indexes along one axis."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from seqwire.torch._device import memory
from seqwire.torch._device.aten.assignment import as_values
from seqwire.torch._device.aten.creation import constant
from seqwire.torch._device.calls import ops
from seqwire.torch._device.dimensions import axis_of, with_axis
from seqwire.torch._device.lowerings import lowers
from seqwire.torch._device.selections import by_vector, integers

_Out = Tensor | None
_Write = Callable[[Tensor, Tensor, str], None]  # Takes a target, values and the table's `combine`.
_COMBINES = {"sum": "sum", "mean": "sum", "prod": "prod", "amax": "max", "amin": "min"}


def _target(x: Tensor, out: _Out) -> Tensor:
    return x if out is x else x.clone()


def _by_vector(dim: int, index: Tensor, from_end: bool = False) -> _Write:
    def write(target: Tensor, values: Tensor, combine: str) -> None:
        view, indexes, axis = by_vector(target, dim, index)
        ops.put(view, indexes, values, axis, combine, from_end)

    return write


def _slices(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    if with_axis(source).shape != (shape := by_vector(x, dim, index).shape):
        raise RuntimeError(f"expected a source of shape {list(shape)}, not {list(source.shape)}")
    return as_values(x, source)


def _by_element(dim: int, index: Tensor) -> _Write:
    def write(target: Tensor, values: Tensor, combine: str) -> None:
        axis = axis_of(target, dim)
        if not index.numel():
            return
        if values.dim():
            shape = with_axis(index).shape
            if values.dim() != len(shape) or any(map(int.__lt__, values.shape, shape)):
                raise RuntimeError(f"Expected index {list(shape)} to fit src {list(values.shape)}")
            values = values.as_strided(shape, values.stride())
        ops.scatter(with_axis(target), with_axis(integers(index)), values, axis, combine)

    return write


def _written(write: _Write, x: Tensor, values: Any, combine: str, out: _Out) -> Tensor:
    write(target := _target(x, out), as_values(x, values), combine)
    return target


def _reduced(write: _Write, x: Tensor, values: Tensor, reduce: str, with_self: bool) -> Tensor:
    if reduce not in _COMBINES:
        raise RuntimeError(f"reduce must be one of {', '.join(_COMBINES)}, not {reduce}")
    values, dtype = as_values(x, values), x.dtype
    if reduce == "mean" and x.is_floating_point():  # A sum in 16 bits could overflow.
        x, values = (each.to(torch.promote_types(dtype, torch.float32)) for each in (x, values))
    result = x.clone()
    if not with_self:
        write(result, constant(_neutral(_COMBINES[reduce], x.dtype), x.dtype), "replace")
    write(result, values, _COMBINES[reduce])
    if reduce != "mean":
        return result
    counts = constant(int(with_self), torch.int64, x.shape)
    write(counts, constant(1, torch.int64), "sum")
    rounding = None if x.is_floating_point() else "floor"
    return result.div(counts.clamp_min(1), rounding_mode=rounding).to(dtype)


def _neutral(combine: str, dtype: torch.dtype) -> float:
    if combine in ("sum", "prod") or dtype == torch.bool:
        return int(combine in ("prod", "min"))
    if dtype.is_floating_point:
        return math.inf if combine == "min" else -math.inf
    return torch.iinfo(dtype).max if combine == "min" else torch.iinfo(dtype).min


@lowers("index_add")
def _index_add(
    x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any, *, out: _Out = None
) -> Tensor:
    source = _slices(x, dim, index, source)
    source = source if alpha == 1 else (source * alpha).to(x.dtype)
    return _written(_by_vector(dim, index), x, source, "sum", out)


@lowers("index_copy")
def _index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor, *, out: _Out = None) -> Tensor:
    return _written(_by_vector(dim, index), x, _slices(x, dim, index, source), "replace", out)


@lowers("index_fill.int_Scalar index_fill.int_Tensor")
def _index_fill(x: Tensor, dim: int, index: Tensor, value: Any, *, out: _Out = None) -> Tensor:
    return _written(_by_vector(dim, index, True), x, constant(value, x.dtype), "replace", out)


@lowers("index_reduce")
def _index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, *how: Any) -> Tensor:
    return _reduced(_by_vector(dim, index), x, _slices(x, dim, index, source), *how)


@lowers("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def _scatter(
    x: Tensor, dim: int, index: Tensor, source: Any, reduce: Any = None, *, out: _Out = None
) -> Tensor:
    if not (combine := {None: "replace", "add": "sum", "multiply": "prod"}.get(reduce)):
        raise RuntimeError(f"reduce must be either add or multiply, not {reduce}")
    return _written(_by_element(dim, index), x, source, combine, out)


@lowers("scatter_add")
def _scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, out: _Out = None) -> Tensor:
    return _written(_by_element(dim, index), x, source, "sum", out)


@lowers("scatter_reduce.two")
def _scatter_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, *how: Any) -> Tensor:
    return _reduced(_by_element(dim, index), x, source, *how)


@lowers("put")
def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    flat = x.clone(memory_format=torch.contiguous_format).view(-1)
    values, combine = as_values(x, source).reshape(index.shape), "sum" if accumulate else "replace"
    ops.put(flat, [integers(index)], values, 0, combine, from_end=True)
    return flat.view(x.shape)


@lowers("unfold_backward")
def _unfold_backward(dy: Tensor, shape: Sequence[int], dim: int, size: int, step: int) -> Tensor:
    dx = dy.new_zeros(shape)
    if not shape:
        return dy.sum()
    axis = axis_of(dx, dim)
    positions = ops.arange(shape[axis]).unfold(0, size, step)
    ops.put(dx, [positions], dy.movedim(-1, axis + 1), axis, "sum")
    return dx


@lowers("as_strided_scatter")
def _as_strided_scatter(x: Tensor, source: Tensor, shape: Any, strides: Any, offset: Any) -> Tensor:
    layout = memory.layout_of(x)
    if 0 in layout.strides and layout.overlaps_itself():
        result = x.clone()
    else:
        storage = x.as_strided([x.untyped_storage().nbytes() // x.itemsize], [1], 0).clone()
        result = storage.as_strided(layout.shape, layout.strides, layout.offset)
    result.as_strided(shape, strides, offset).copy_(source)
    return result
