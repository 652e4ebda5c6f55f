"""The `_foreach_*` operations, of which optimisers and gradient clipping are made.

Lists of floats of one type take one call. For any others, PyTorch's own kernels go through the
tensors one by one.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from seqwire.torch._device import lists, memory
from seqwire.torch._device.calls import ops
from seqwire.torch._device.lowerings import decomposed, lowers

_Kernel = Callable[..., Any]
# From an ATen operation's arguments to the table's function and its operands.
_Translation = Callable[..., tuple[Any, ...] | None]
_ONE_BY_ONE = torch._C.DispatchKey.CompositeExplicitAutograd

decomposed("_foreach_frac _foreach_frac_ _foreach_max")


def _apply(function: str, out: list[Tensor] | None, operands: list[lists.Operand]) -> Any:
    """None if the lists do not fit."""
    if not lists.fits(function, out, operands):
        return None
    result = lists.for_each(function, out, *operands)
    return result if out is None else True


def _one_by_one(operation: OpOverload, given: tuple[Any, ...]) -> Any:
    pairs = list(zip(operation._schema.arguments, given, strict=True))
    named = {each.name: value for each, value in pairs if each.kwarg_only}
    return operation._op_dk(_ONE_BY_ONE, *given[: len(given) - len(named)], **named)


def _operand(value: Any, like: list[Tensor]) -> lists.Operand | None:
    """None for what `for_each` does not take, or PyTorch refuses."""
    if isinstance(value, Tensor):
        if value.dim() or value.is_complex():
            return None
        if memory.is_here(value):
            # Beside others with no axes, it takes part in choosing the result's type.
            promotes = value.dtype != like[0].dtype and not all(x.dim() for x in like)
            return None if promotes and value.itemsize >= like[0].itemsize else value
        value = value.item()
    if type(value) is list and value and isinstance(value[0], Tensor):
        return value
    if type(value) is list and len(value) != len(like):
        return None
    if complex in map(type, value if type(value) is list else [value]):
        return None
    return lists.uploaded(value, lists.number_type(like[0]))


def _kernel(translate: _Translation, operation: OpOverload, apply: _Kernel) -> _Kernel:
    in_place = operation._schema.is_mutable

    def kernel(*given: Any) -> Any:
        first = given[0] if type(given[0]) is list else given[1]
        if first and first[0].is_floating_point() and (call := translate(*given)):
            operands = [x if x is first else _operand(x, first) for x in call[1:]]
            if all(x is not None for x in operands):
                result = apply(call[0], first if in_place else None, operands)
                if result is not None and in_place:  # PyTorch leaves this to a list's kernel.
                    return torch.autograd.graph.increment_version(first)
                if result is not None:
                    return lists.cut(result, [x.shape for x in first])
        return _one_by_one(operation, given)

    return kernel


def _lower(name: str, overloads: str, translate: _Translation, forms: str = "{} {}_") -> None:
    packets = forms.format(*[f"_foreach_{name}"] * 2).split()
    names = " ".join(f"{packet}.{each}" for packet in packets for each in overloads.split())
    lowers(names, outer=functools.partial(_kernel, translate))(_apply)


def _same_as(function: str, names: str, overloads: str = "default") -> None:
    for name in names.split():
        _lower(name, overloads, lambda *given: (function, *given))


for _name in """
    acos asin atan ceil cos cosh erf erfc exp expm1 floor log log10 log1p log2 round rsqrt sigmoid
    sign sin sinh sqrt tan tanh trunc
""".split():  # noqa: SIM905
    _same_as(_name, _name)
_same_as("absolute", "abs")
_same_as("negative", "neg")
_same_as("multiply", "mul", "List Scalar ScalarList Tensor")
_same_as("divide", "div", "List Scalar ScalarList Tensor")
_same_as("maximum", "maximum clamp_min", "List Scalar ScalarList")
_same_as("minimum", "minimum clamp_max", "List Scalar ScalarList")
_same_as("power", "pow", "List Scalar ScalarList ScalarAndTensor")
_same_as("lerp", "lerp", "List Scalar ScalarList")
_lower("reciprocal", "default", lambda x: ("divide", 1, x))
_lower("zero", "default", lambda _: ("copy", 0), "{}_")
_lower("copy", "default", lambda _, source, __: ("copy", source), "{}_")


def _add(a: Any, b: Any, alpha: Any = 1) -> tuple[Any, ...]:
    return ("add", a, b) if alpha == 1 else ("add_scaled", a, b, alpha)


def _subtract(a: Any, b: Any, alpha: Any = 1) -> tuple[Any, ...]:
    return ("subtract", a, b) if alpha == 1 else ("add_scaled", a, b, -alpha)


def _with_scale(function: str, a: Any, b: Any, c: Any, scale: Any) -> tuple[Any, ...] | None:
    if isinstance(scale, Tensor):  # A vector on the CPU.
        if not scale.is_cpu or scale.dim() != 1:
            return None
        scale = scale.tolist()
    return function, a, b, c, scale


_lower("add", "List Scalar ScalarList Tensor", _add)
_lower("sub", "List Scalar ScalarList", _subtract)
_lower("addcmul", "Scalar ScalarList Tensor", functools.partial(_with_scale, "add_product"))
_lower("addcdiv", "Scalar ScalarList Tensor", functools.partial(_with_scale, "add_quotient"))


def _norm_kernel(operation: OpOverload, norms: _Kernel) -> _Kernel:
    def kernel(tensors: list[Tensor], order: Any, dtype: torch.dtype | None) -> Any:
        if (vector := norms(tensors, order, dtype)) is None:
            return _one_by_one(operation, (tensors, order, dtype))
        return lists.cut(vector, [()] * len(tensors))

    return kernel


@lowers("_foreach_norm.Scalar", outer=_norm_kernel)
def _norms(tensors: list[Tensor], order: Any, dtype: torch.dtype | None) -> Tensor | None:
    if not (lists.is_uniform(tensors) and order > 0 and all(x.numel() for x in tensors)):
        return None
    if dtype not in (None, tensors[0].dtype, lists.number_type(tensors[0])):
        return None
    return ops.norms(tensors, order).to(dtype or tensors[0].dtype)  # type: ignore[no-any-return]
