"""Random numbers. A key, which is one integer, gives the same ones on every backend."""

import math
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import INTEGERS, PRECISIONS, Described, Shape, Typed
from seqwire._shared.operations.formulas import elementwise
from seqwire._shared.operations.matrix.members import identity
from seqwire._shared.operations.parameters import (
    Array,
    Floats,
    Mask,
    Parameter,
    Real,
    Result,
    SameShape,
    choice,
)
from seqwire._shared.operations.primitives import Noise, Primitives
from seqwire._shared.operations.table import operation

Key: TypeAlias = Annotated[Any, Parameter("tensor", "", INTEGERS, own_type=True, as_value=True)]

_Law: TypeAlias = Literal["uniform", "normal"]


def _is_constant(key: Any) -> bool:
    """The host reads the key, so a graph cannot follow one that is resident."""
    return key.storage is None


def _draw(device: Primitives, out: Array, law: _Law, key: Any) -> None:
    device.map(identity, out.reshape(1, out.size), Noise(law, int(key.host()) % 2**64))


@operation(
    rule=lambda shape, dtype: [Described(checks.valid_shape("shape", shape), dtype)],
    scratch=lambda shape, dtype: checks.nbytes(shape, dtype),
    replayable=_is_constant,
)
def random(
    device: Primitives,
    result: Array,
    shape: Annotated[Shape, Parameter("integers")],
    key: Key,
    distribution: Annotated[_Law, choice("uniform", "normal")] = "uniform",
    dtype: Annotated[str, choice(*PRECISIONS)] = "float32",
) -> None:
    """Numbers that are uniform on [0, 1), or standard normal. One key gives the same ones."""
    _draw(device, result, distribution, key)


def _check_dropout(p: float) -> None:
    checks.number("p", p, 1, closed=True)


def _dropout_scratch(x: Typed) -> int:
    """The CPU's noise, twice, or a dense copy for the kernel."""
    return 8 * math.prod(x.shape)


def kept_scale(p: float) -> float:
    return 1 / (1 - p) if p < 1 else 0.0


def _dropout_on_cuda(
    device: Primitives, y: Array, mask: Array, x: Array, key: Any, p: float
) -> None:
    if x.size:
        key = device.dense(key.array, np.int64)
        given = x.size, key, p, kept_scale(p), device.dense(x), y, mask
        device.launch("dropout.cu", "dropout", x, -(-x.size // 1024), 256, *given)


@operation(
    results={"y": Result("*"), "mask": Result("*", "bool")},
    rule=_check_dropout,
    scratch=_dropout_scratch,
    cuda=_dropout_on_cuda,
    primitives_only=True,
)
def dropout(
    device: Primitives, y: Array, mask: Array, x: SameShape, key: Key, p: Real = 0.5
) -> None:
    """y = x * mask / (1 - p), where the mask is whether `random` in float32 is at least p."""
    _draw(device, noise := np.empty(x.shape, np.float32), "uniform", key)
    np.greater_equal(noise, np.float32(p), out=mask)
    device.elementwise(dropout_backward, y, x, mask, kept_scale(p))


@elementwise()
def dropout_backward(dy: Floats, mask: Mask, scale: Floats) -> Array:
    """dy * mask * scale: with a `scale` of 1 / (1 - p), the gradient for dropout's x."""
    return dy * mask * scale
