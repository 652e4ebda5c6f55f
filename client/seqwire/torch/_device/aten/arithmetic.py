"""Elementwise arithmetic, comparisons and logic."""

import math
from typing import Any

import torch
from torch import Tensor

from seqwire.torch._device import memory
from seqwire.torch._device.lowerings import decomposed, lowers
from seqwire.torch._device.promotion import pointwise, result_type

_Out = Tensor | None

decomposed("""
    addr deg2rad rad2deg frac heaviside isneginf isposinf logaddexp logaddexp2 logit
    logit_backward nan_to_num round.decimals sinc xlogy.Tensor special_entr special_xlog1py
""")


def same_as(name: str, names: str, keeps_integers: bool = False) -> None:
    """Lower to the table's operation that takes the same arguments."""

    @lowers(names)
    def lowering(*operands: Any, out: _Out = None) -> Tensor:
        if keeps_integers and not operands[0].is_floating_point():
            return torch.clone(operands[0])
        return pointwise(name, *operands, out=out)


def same_names(names: str, keeps_integers: bool = False) -> None:
    for name in names.split():
        same_as(name, name, keeps_integers)


same_names("""
    acos acosh asin asinh atan atan2 atanh cos cosh erf erfc exp expm1 hypot log log10 log1p log2
    maximum minimum rsqrt sin sinh sqrt tan tanh
""")
same_names("ceil floor round trunc", keeps_integers=True)
for _name in ("bitwise_and", "bitwise_or", "bitwise_xor", "fmod", "remainder"):
    same_as(_name, f"{_name}.Tensor {_name}.Scalar {_name}.Scalar_Tensor")
for _side, _operator in [("left", "__lshift__"), ("right", "__rshift__")]:
    _own = f"bitwise_{_side}_shift"
    same_as(f"shift_{_side}", f"{_own}.Tensor {_own}.Tensor_Scalar {_own}.Scalar_Tensor")
    same_as(f"shift_{_side}", f"{_operator}.Tensor {_operator}.Scalar")
same_as("absolute", "abs")
same_as("negative", "neg")
same_as("sign", "sign sgn")
same_as("multiply", "mul.Tensor mul.Scalar")
same_as("divide", "div.Tensor div.Scalar")
same_as("floor_divide", "floor_divide floor_divide.Scalar")
same_as("copysign", "copysign.Tensor copysign.Scalar")
same_as("lerp", "lerp.Scalar lerp.Tensor")
same_as("power", "pow.Tensor_Tensor pow.Scalar")
same_as("maximum", "clamp_min clamp_min.Tensor")
same_as("minimum", "clamp_max clamp_max.Tensor")


@lowers("add.Tensor add.Scalar")
def _add(a: Any, b: Any, alpha: Any, *, out: _Out = None) -> Tensor:
    if alpha == 1:
        return pointwise("add", a, b, out=out)
    return pointwise("add_scaled", a, b, alpha, dtype=result_type([a, b]), out=out)


@lowers("sub.Tensor sub.Scalar")
def _subtract(a: Any, b: Any, alpha: Any, *, out: _Out = None) -> Tensor:
    if torch.bool in (result_type([a]), result_type([b])):
        raise RuntimeError("Subtraction with a bool tensor is not supported. Use `^` or `~`.")
    return pointwise("subtract", a, b, out=out) if alpha == 1 else _add(a, b, -alpha, out=out)


@lowers("rsub.Tensor rsub.Scalar")
def _subtract_from(a: Any, b: Any, alpha: Any) -> Tensor:
    return _subtract(b, a, alpha)


@lowers("div.Tensor_mode div.Scalar_mode")
def _divide(a: Any, b: Any, rounding: str | None, *, out: _Out = None) -> Tensor:
    if rounding not in (None, "trunc", "floor"):
        raise RuntimeError(f"rounding_mode must be None, 'trunc' or 'floor', not {rounding!r}")
    return pointwise(f"{rounding}_divide" if rounding else "divide", a, b, out=out)


@lowers("reciprocal")
def _reciprocal(x: Tensor, *, out: _Out = None) -> Tensor:
    return pointwise("divide", 1, x, out=out)


@lowers("exp2")
def _exp2(x: Tensor) -> Tensor:
    return pointwise("power", 2.0, x)


@lowers("fmax")
def _fmax(a: Tensor, b: Tensor) -> Tensor:
    return torch.where((a > b) | b.isnan(), a, b)


@lowers("fmin")
def _fmin(a: Tensor, b: Tensor) -> Tensor:
    return torch.where((a < b) | b.isnan(), a, b)


@lowers("addcmul")
def _add_product(a: Tensor, b: Tensor, c: Tensor, scale: Any, *, out: _Out = None) -> Tensor:
    return pointwise("add_product", a, b, c, scale, dtype=result_type([a, b, c]), out=out)


@lowers("addcdiv")
def _add_quotient(a: Tensor, b: Tensor, c: Tensor, scale: Any, *, out: _Out = None) -> Tensor:
    return pointwise("add_quotient", a, b, c, scale, out=out)


@lowers("pow.Tensor_Scalar")
def _power(x: Tensor, exponent: Any, *, out: _Out = None) -> Tensor:
    dtype = result_type([x, exponent])
    if exponent < 0 and not dtype.is_floating_point:
        raise RuntimeError("Integers to negative integer powers are not allowed.")
    quicker = {2: ("multiply", x, x), 0.5: ("sqrt", x), -0.5: ("rsqrt", x), -1: ("divide", 1, x)}
    name, *operands = quicker.get(exponent, ("power", x, exponent))
    return pointwise(name, *operands, dtype=dtype, out=out)  # type: ignore[arg-type]


@lowers("clamp clamp.Tensor")
def _clamp(x: Tensor, low: Any, high: Any, *, out: _Out = None) -> Tensor:
    if low is None and high is None:
        raise RuntimeError("torch.clamp: At least one of 'min' or 'max' must not be None")
    if low is None:
        return pointwise("minimum", x, high, out=out)
    if high is None:
        return pointwise("maximum", x, low, out=out)
    return pointwise("clamp", x, low, high, out=out)


def _comparison(names: str, name: str, is_swapped: bool = False) -> None:
    @lowers(" ".join(f"{each}.Tensor {each}.Scalar" for each in names.split()))
    def lowering(a: Any, b: Any, *, out: _Out = None) -> Tensor:
        dtype = result_type([a, b])
        if dtype.is_floating_point and dtype.itemsize == 2 and not getattr(b, "ndim", 0):
            b = torch.as_tensor(b, dtype=torch.float64).to(dtype)  # Unlike in arithmetic.
        return pointwise(name, *((b, a) if is_swapped else (a, b)), dtype=dtype, out=out)


_comparison("eq", "equal")
_comparison("ne", "not_equal")
_comparison("lt", "less")
_comparison("le", "less_equal")
_comparison("gt", "less", is_swapped=True)
_comparison("ge", "less_equal", is_swapped=True)


def _logic(name: str) -> None:
    @lowers(f"logical_{name}")
    def lowering(a: Tensor, b: Tensor, *, out: _Out = None) -> Tensor:
        return pointwise(f"bitwise_{name}", a, b, dtype=torch.bool, out=out)


for _name in ("and", "or", "xor"):
    _logic(_name)


@lowers("logical_not")
def _is_zero(x: Tensor, *, out: _Out = None) -> Tensor:
    return pointwise("equal", x, False, out=out)


@lowers("bitwise_not")
def _invert(x: Tensor, *, out: _Out = None) -> Tensor:
    return pointwise("bitwise_xor", x, x.dtype == torch.bool or -1, out=out)


@lowers("isnan")
def _is_nan(x: Tensor) -> Tensor:
    return pointwise("not_equal", x, x)


@lowers("isinf")
def _is_infinite(x: Tensor) -> Tensor:
    return x.abs() == math.inf


@lowers("signbit")
def _signbit(x: Tensor) -> Tensor:
    return pointwise("signbit", x)


@lowers("where.self")
def _where(condition: Tensor, a: Any, b: Any, *, out: _Out = None) -> Tensor:
    if condition.dtype not in (torch.bool, torch.uint8):
        raise RuntimeError(
            f"where expected condition to be a boolean tensor, not {condition.dtype}"
        )
    if condition.is_cpu and not condition.dim():
        condition = condition.to(memory.DEVICE)
    return pointwise("where", condition.bool(), a, b, out=out)


@lowers("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(x: Tensor, mask: Tensor, value: Any, *, out: _Out = None) -> Tensor:
    if mask.dtype != torch.bool:
        raise RuntimeError(f"masked_fill only supports boolean masks, not {mask.dtype}")
    if getattr(value, "ndim", 0):
        raise RuntimeError(f"masked_fill takes a value with no axes, not one of {value.ndim}")
    return pointwise("where", mask, value, x, dtype=x.dtype, out=out)
