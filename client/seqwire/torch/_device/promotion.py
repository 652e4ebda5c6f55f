"""PyTorch's rules for the type, the shape and the strides of an elementwise result."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from seqwire._shared.checks import NUMBERS
from seqwire._shared.operations import TABLE
from seqwire.torch._device import memory
from seqwire.torch._device.calls import ops


def result_type(operands: Sequence[Any]) -> torch.dtype:
    """Tensors with axes decide, unless those without or the numbers are of a higher kind."""
    found: list[torch.dtype | None] = [None, None, None]
    for each in operands:
        if isinstance(each, torch.Tensor):
            rank, dtype = int(not each.dim()), each.dtype
        else:
            rank, dtype = 2, _type_of_number(each)
        known = found[rank]
        found[rank] = dtype if known is None else torch.promote_types(known, dtype)
    return max(filter(None, found), key=_kind)


def floating(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.is_floating_point else torch.get_default_dtype()


def wide(x: torch.Tensor) -> torch.Tensor:
    """For several steps, between which nothing may be rounded to 16 bits."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def working_type(dtype: torch.dtype) -> torch.dtype:
    """The server has no arithmetic for booleans and narrow integers."""
    return dtype if memory.dtype_name(dtype) in NUMBERS else torch.int32


def as_element(value: Any, dtype: torch.dtype) -> Any:
    """A number as it would be stored in that type, which it must fit."""
    return torch.scalar_tensor(value, dtype=dtype).item()


def pointwise(
    name: str,
    *operands: Any,
    dtype: torch.dtype | None = None,
    out: torch.Tensor | None = None,
    **attributes: Any,
) -> torch.Tensor:
    """Call an elementwise operation of the table as PyTorch would. Operands may be numbers.

    Args:
        dtype: that in which to compute, by default what the operands promote to.
        out: is written and returned, if it has the result's shape and type.
    """
    operation = TABLE[name]
    parameters = [each for _, each in operation.operands][: len(operands)]
    typed = [x for x, each in zip(operands, parameters, strict=True) if not each.own_type]
    takes = next(each.dtypes for each in parameters if not each.own_type)
    dtype = dtype or result_type(typed)
    if "int32" not in takes:
        dtype = floating(dtype)
    working = dtype if memory.dtype_name(dtype) in takes else working_type(dtype)

    given = [
        x if each.own_type else _converted(x, dtype, working)
        for x, each in zip(operands, parameters, strict=True)
    ]
    if not any(
        isinstance(x, torch.Tensor)
        for x, p in zip(given, parameters, strict=True)
        if not p.own_type
    ):
        given[-1] = torch.scalar_tensor(given[-1], dtype=working, device=memory.DEVICE)
    tensors = [x for x in given if isinstance(x, torch.Tensor)]
    shape = _broadcast([x.shape for x in tensors])
    is_mask = operation.results["result"].dtype is not None
    made, wanted = (torch.bool, torch.bool) if is_mask else (working, dtype)
    call = getattr(ops, name)
    if out is not None and (out.shape, out.dtype, wanted) == (shape, made, made):
        return call(*given, out=out, **attributes)  # type: ignore[no-any-return]

    order = _axis_order(shape, tensors)
    if order == sorted(order):
        result: torch.Tensor = call(*given, **attributes)
    else:
        given = [_permuted(x, order) if isinstance(x, torch.Tensor) else x for x in given]
        result = call(*given, **attributes).permute([order.index(n) for n in sorted(order)])
    return result.to(wanted)


def _converted(value: Any, dtype: torch.dtype, working: torch.dtype) -> Any:
    if isinstance(value, torch.Tensor):
        if memory.is_here(value) or value.dim():
            return value.to(dtype).to(working)
        value = value.item()
    if dtype.is_floating_point or dtype == torch.bool:
        return value if dtype.is_floating_point else int(bool(value))
    lowest, span = torch.iinfo(dtype).min, 2 ** torch.iinfo(dtype).bits
    return (math.trunc(value) - lowest) % span + lowest


def _type_of_number(value: Any) -> torch.dtype:
    if isinstance(value, complex):
        return torch.complex64
    return {bool: torch.bool, int: torch.int64}.get(type(value)) or torch.get_default_dtype()


def _kind(dtype: torch.dtype) -> int:
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype != torch.bool)


def _broadcast(shapes: list[torch.Size]) -> tuple[int, ...]:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size != 1 and result[axis] not in (1, size):
                raise RuntimeError(
                    f"The size of tensor a ({result[axis]}) must match the size of tensor b "
                    f"({size}) at non-singleton dimension {axis}"
                )
            result[axis] = result[axis] if size == 1 else size
    return tuple(result)


def _axis_order(shape: tuple[int, ...], tensors: list[torch.Tensor]) -> list[int]:
    """That of the result in memory. For each two axes, the first operand that has both decides."""
    if all(x.is_contiguous() for x in tensors):
        return list(range(len(shape)))
    strides = [x.expand(shape).stride() for x in tensors]

    def is_coarser(axis: int, other: int) -> bool | None:
        for own in strides:
            if own[axis] and own[other] and (own[axis] != own[other] or shape[axis] > shape[other]):
                return own[axis] >= own[other]
        return None

    order = list(reversed(range(len(shape))))  # From the finest, by insertion.
    for start in range(1, len(order)):
        place = start
        for before in reversed(range(start)):
            if swaps := is_coarser(order[before], order[place]):
                order[before], order[place], place = order[place], order[before], before
            elif swaps is not None:
                break
    return order[::-1]


def _permuted(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    if lacking := len(order) - tensor.dim():
        tensor = tensor.as_strided((1,) * lacking + tensor.shape, (0,) * lacking + tensor.stride())
    return tensor.permute(order)
