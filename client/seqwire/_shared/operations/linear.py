"""x @ weight.T + bias and its gradients, on operands of mixed types, as autocast has them."""

import math
from typing import Annotated, Any, TypeAlias

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import FLOATS, Described, Shape, Typed, invalid
from seqwire._shared.operations.parameters import Array, Precision, Result, choice
from seqwire._shared.operations.pieces import wide_bytes
from seqwire._shared.operations.primitives import Primitives
from seqwire._shared.operations.reducing import line_sum, reduce
from seqwire._shared.operations.standardization import Beside
from seqwire._shared.operations.table import Arguments, operation

Dtype: TypeAlias = Annotated[str | None, choice(*FLOATS)]


def _require_elements(**operands: Typed | None) -> None:
    for name, each in operands.items():
        if each is not None and (not each.shape or 0 in each.shape):
            raise invalid(f"{name}.shape", each.shape, "at least one axis, and no empty one")


def _check(x: Typed, weight: Typed, bias: Typed | None, dtype: str | None) -> list[Described]:
    _require_elements(x=x, weight=weight)
    checks.matches("weight", weight, (outputs := weight.shape[0], x.shape[-1]), *FLOATS)
    if bias is not None:
        checks.matches("bias", bias, (outputs,), *FLOATS)
    shape = checks.valid_shape("result.shape", (*x.shape[:-1], outputs))
    return [Described(shape, dtype or x.dtype)]


def _scratch(x: Typed, weight: Typed, dtype: str | None) -> int:
    """A copy of each factor. The CPU also widens a 16-bit result."""
    [y] = _check(x, weight, None, dtype)
    return wide_bytes(y, *(math.prod(each.shape) for each in (x, weight, y)))


def _matrix(device: Primitives, x: Array, dtype: Any) -> Array:
    if x.ndim == 2 and x.dtype == dtype:
        return x
    return device.dense(x, dtype).reshape(-1, x.shape[-1])


@operation(rule=_check, scratch=_scratch, primitives_only=True)
def linear(
    device: Primitives,
    result: Array,
    x: Beside,
    weight: Beside,
    bias: Beside = None,
    dtype: Dtype = None,
    precision: Precision = "exact",
) -> None:
    """x [..., inputs] @ weight.T + bias. All are first rounded to `dtype`, by default that of x."""
    x, weight, y = (_matrix(device, each, result.dtype) for each in (x, weight, result))
    if bias is not None:
        device.copy(y, bias)
    device.multiply(y, x, weight.T, 1.0, float(bias is not None), precision == "fast")


def _check_backward(arguments: Arguments) -> list[Described | None]:
    dy, x, weight = arguments["dy"], arguments["x"], arguments["weight"]
    _require_elements(dy=dy, x=x, weight=weight)
    *lead, outputs = dy.shape
    shapes: dict[str, Shape] = {"dbias": (outputs,)}
    if x is not None:
        checks.matches("x", x, (*lead, x.shape[-1]), *FLOATS)
        shapes["dweight"] = outputs, x.shape[-1]
    if weight is not None:
        inputs = (weight if x is None else x).shape[-1]
        checks.matches("weight", weight, (outputs, inputs), *FLOATS)
        shapes["dx"] = *lead, inputs
    made: list[Described | None] = []
    for name, needed in ("dx", "weight"), ("dweight", "x"), ("dbias", "dy"):
        if (dtype := arguments[f"{name}_dtype"]) and name not in shapes:
            raise invalid(needed, "missing", f"a tensor, since {name}_dtype is given")
        made.append(dtype and Described(checks.valid_shape(f"{name}.shape", shapes[name]), dtype))
    return made


def _backward_scratch(arguments: Arguments) -> int:
    tensors = *map(arguments.get, ("dy", "x", "weight")), *_check_backward(arguments)
    sizes = (math.prod(each.shape) for each in tensors if each is not None)
    return wide_bytes(arguments["dy"], *sizes)


@operation(
    results={name: Result() for name in ("dx", "dweight", "dbias")},
    rule=_check_backward,
    scratch=_backward_scratch,
    primitives_only=True,
)
def linear_backward(
    device: Primitives,
    dx: Array,
    dweight: Array,
    dbias: Array,
    dy: Beside,
    x: Beside = None,
    weight: Beside = None,
    dx_dtype: Dtype = None,
    dweight_dtype: Dtype = None,
    dbias_dtype: Dtype = None,
    precision: Precision = "exact",
) -> None:
    """Each gradient whose type is given. Factors are first rounded to the type of dy."""
    dy = _matrix(device, dy, dy.dtype)
    for out, left, right in (dx, dy, weight), (dweight, dy.T, x):
        if out is not None:
            sums = out = _matrix(device, out, out.dtype)
            if out.dtype != dy.dtype and (dy.itemsize, out.dtype) != (2, np.float32):
                sums = device.empty(out.shape, dy.dtype)
            factor = _matrix(device, right, dy.dtype)
            device.multiply(sums, left, factor, 1.0, 0.0, precision == "fast")
            if sums is not out:
                device.copy(out, sums)
    if dbias is not None:
        reduce(device, line_sum, dbias[None], dy)
