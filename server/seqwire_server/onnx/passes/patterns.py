"""Recognising GELU, layer normalisation and attention where a graph has written them out.

A pattern is matched from its last operation backwards. What nothing else uses then drops out.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from seqwire._shared.checks import FLOATS, Described, broadcasts_to
from seqwire_server.onnx.folding import compute
from seqwire_server.onnx.operators.normalization import layer_norm
from seqwire_server.onnx.passes.rewriting import Pass, rewrite
from seqwire_server.onnx.values import (
    MAX_GROWTH,
    Value,
    apply,
    call,
    expand,
    reshape,
    transposed,
    unexpanded,
    where,
)

_LOW_SCORE = -1e9  # Putting one so low in a score's place is as good as adding it.
_MAX_DEPTH = 8  # Of the operations that a search looks back through.


def fuse_patterns(outputs: Sequence[Value]) -> Pass:
    return rewrite(outputs, _recognised)


def _recognised(value: Value) -> Value | None:
    if value.dtype not in FLOATS or value.is_constant:
        return None
    for rule in _RULES.get(value.op, ()):
        if (found := rule(value)) and (found.shape, found.dtype) == (value.shape, value.dtype):
            return found
    return None


def _both_ways(value: Value, op: str) -> Iterator[tuple[Value, Value]]:
    if value.op == op:
        a, b = value.inputs
        yield from ((a, b), (b, a))


def _scaled(value: Value) -> tuple[Value, float]:
    """The value as another of its shape, times a number."""
    factor = 1.0
    for _ in range(_MAX_DEPTH):
        pairs = [(x, n.number) for x, n in _both_ways(value, "multiply")]
        if value.op == "divide" and value.inputs[1].number:
            pairs = [(value.inputs[0], 1 / value.inputs[1].number)]
        if not (pairs := [(x, n) for x, n in pairs if n and x.shape == value.shape]):
            break
        value, factor = pairs[0][0], factor * float(pairs[0][1])
    return value, factor


def _times(x: Value, factor: float) -> Value:
    return x if math.isclose(factor, 1, rel_tol=1e-6) else x * factor


def _undone_scaling(value: Value) -> Value | None:
    x, factor = _scaled(value)
    return x if x is not value and math.isclose(factor, 1, rel_tol=1e-6) else None


def _gelu(value: Value) -> Value | None:
    """x * (1 + erf(x / sqrt(2))), with any factors."""
    for left, right in _both_ways(value, "multiply"):
        (x, first), (total, second) = _scaled(left), _scaled(right)
        for erf, one in _both_ways(total, "add"):
            if erf.op == "erf" and one.number == 1 and (inner := _scaled(erf.inputs[0]))[0] is x:
                scale = inner[1] * math.sqrt(2)
                gelu = apply("gelu", _times(x, scale), approximate="none")
                return _times(gelu, 2 * first * second / scale)
    return None


def _averaged(value: Value) -> Value | None:
    """What it is the mean of, over the last axis."""
    value = value.inputs[0] if value.op == "cast" else value
    is_mean = value.op == "average" and value.attributes["axes"] == (value.ndim - 1,)
    return value.inputs[0] if is_mean else None


def _layer_norm(value: Value) -> Value | None:
    centred, root = value.inputs
    if centred.op != "subtract" or root.op != "sqrt":
        return None
    x, mean = centred.inputs
    for variance, eps in _both_ways(root.inputs[0], "add"):
        squares = _averaged(variance)
        is_variance = squares and (squares.op, squares.inputs) == ("multiply", (centred, centred))
        if is_variance and _averaged(mean) is x and eps.number is not None:
            return layer_norm(x, None, None, eps.number)
    return None


def _weight_or_bias(value: Value) -> Value | None:
    """Those of a normalisation take in a constant that follows it."""
    for norm, constant in _both_ways(value, value.op):
        if not constant.is_constant or norm.shape != value.shape:
            continue
        if norm.op == "layer_norm":
            x, weight, bias = norm.inputs
        elif norm.op == "add_scaled":
            bias, x, weight = norm.inputs
        else:
            continue
        if not broadcasts_to(constant.shape, bias.shape) and constant.size > max(x.shape):
            continue
        weight = weight * constant if value.op == "multiply" else weight
        bias = apply(value.op, bias, constant)
        if norm.op == "layer_norm":
            return layer_norm(x, weight, bias, norm.attributes["eps"])
        return apply("add_scaled", bias, x, weight)
    return None


def _transposed_stack(value: Value) -> Value | None:
    """PyTorch joins the leading axes to swap the last two, which might take a copy."""
    swapped = value.inputs[0]
    if swapped.op == "permute" and swapped.attributes["axes"] == (0, 2, 1):
        joined = swapped.inputs[0]
        if joined.op == "reshape" and (x := joined.inputs[0]).shape[-2:] == joined.shape[1:]:
            return transposed(x)
    return None


def _attention(value: Value) -> Value | None:
    weights, v = value.inputs
    if weights.op == "where":  # Zeros for a row with no key, which the fused one gives too.
        is_nan, zero, weights = weights.inputs
        if (is_nan.op, is_nan.inputs, zero.number) != ("not_equal", (weights, weights), 0):
            return None
    if weights.op != "softmax" or weights.attributes["axis"] != weights.ndim - 1:
        return None
    if not (found := _scores(weights.inputs[0])) or not 3 <= value.ndim <= 4 or not value.size:
        return None
    product, scale, mask = found
    (q, first), (keys, second) = map(_scaled, product.inputs)
    if min(q.ndim, keys.ndim, v.ndim) < 2 or len({q.dtype, keys.dtype, v.dtype}) > 1:
        return None
    stack = (1, *value.shape[:-2])[-2:]
    q, k, v = (expand(x, (*stack, *x.shape[-2:])) for x in (q, transposed(keys), v))
    y, _ = call("attention", q=q, k=k, v=v, mask=mask, scale=scale * first * second)
    return reshape(y, value.shape)


def _scores(value: Value, depth: int = 3) -> tuple[Value, float, Value | None] | None:
    """The value as a product of matrices times a number, plus a mask."""
    x, scale = _scaled(value)
    if x.op == "matmul":
        return x, scale, None
    options = [*_both_ways(x, "add")]
    if x.op == "where":
        condition, a, b = x.inputs
        if (a.number or 0) <= _LOW_SCORE:
            options = [(b, where(condition, a, 0))]
        elif (b.number or 0) <= _LOW_SCORE:
            options = [(a, where(condition, 0, b))]
    for scores, mask in options if depth else ():
        if scores.shape == x.shape and (found := _scores(scores, depth - 1)):
            total = _times(mask + found[2] if found[2] else mask, scale)
            return found[0], found[1] * scale, None if _is_zero(total) else unexpanded(total)
    return None


def _is_zero(mask: Value) -> bool:
    found = _at_hand(mask.source, 5)
    return found is not None and not found.any()


def _at_hand(x: Value, depth: int) -> NDArray[Any] | None:
    """Its values, if they are a few small steps from literals."""
    is_small = x.is_constant and x.size <= MAX_GROWTH and len(x.inputs) <= 3
    if x.data is not None or not (depth and is_small) or x.op == "weight":
        return x.data
    arrays: list[Any] = [_at_hand(each, depth - 1) for each in x.inputs]
    if any(each is None for each in arrays):
        return None
    return compute(x.op, x.attributes, arrays, Described(x.shape, x.dtype))


_RULES = {
    "add": [_weight_or_bias],
    "divide": [_layer_norm],
    "matmul": [_attention],
    "multiply": [_gelu, _undone_scaling, _weight_or_bias],
    "reshape": [_transposed_stack],
}
