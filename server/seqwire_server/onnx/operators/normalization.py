"""Normalisation. Over the last axes it is one kernel, and otherwise two sums and a formula."""

import math

from seqwire._shared import checks
from seqwire._shared.operations.formulas import check_lines
from seqwire_server.onnx.operators.reductions import reduced
from seqwire_server.onnx.operators.table import Context, operator
from seqwire_server.onnx.values import (
    Value,
    apply,
    cast,
    literal,
    padded,
    reshape,
    resized,
    summed,
    where,
)


def layer_norm(x: Value, weight: Value | None, bias: Value | None, eps: float) -> Value:
    """Over the last axis. The weight and the bias broadcast to x."""
    affine = weight or literal(1, "float32"), bias or literal(0, "float32")
    for each in x, *affine:
        checks.has_dtype("an operand", each, *checks.FLOATS)
        checks.expands_to("an operand", each, x.shape)
    check_lines(x.shape, [-1])
    return Value("layer_norm", [x, *affine], x.shape, x.dtype, eps=float(eps)) if x.size else x


def _moments(x: Value, axes: range | list[int]) -> tuple[Value, Value]:
    centred = x - (mean := summed("average", x, axes))
    return mean, summed("average", centred * centred, axes)


def _normalised(
    x: Value, mean: Value, variance: Value, eps: float, weight: Value, bias: Value
) -> Value:
    """As one product and one sum for each element of x."""
    wide = checks.sum_dtype(x.dtype)
    scale = apply("rsqrt", cast(variance, wide) + eps) * cast(weight, wide)
    shift = cast(bias, wide) - cast(mean, wide) * scale
    return cast(apply("add_scaled", shift, x, scale), x.dtype)


def _by_channel(x: Value, *vectors: Value) -> list[Value]:
    return [reshape(each, (x.shape[1], *[1] * (x.ndim - 2))) for each in vectors]


@operator("LayerNormalization")
def _layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    context: Context,
) -> list[Value]:
    if (axis := checks.axis("axis", axis, x.shape)) == x.ndim - 1:
        y = layer_norm(x, scale, bias, epsilon)
    else:
        rows = reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
        y = reshape(layer_norm(rows, None, None, epsilon), x.shape) * scale
        y = y + bias if bias else y
    if not any(context.outputs[1:]):
        return [y]
    mean, variance = _moments(x, range(axis, x.ndim))
    return [y, mean, apply("rsqrt", variance + epsilon)]


@operator("RMSNormalization")
def _rms_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    squares = summed("average", x * x, range(checks.axis("axis", axis, x.shape), x.ndim))
    return cast(x * apply("rsqrt", squares + epsilon) * scale, scale.dtype)


@operator("InstanceNormalization")
def _instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return _normalised(x, *_moments(x, range(2, x.ndim)), epsilon, *_by_channel(x, scale, bias))


@operator("GroupNormalization")
def _group_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    """Before opset 21, the scale and the bias are for groups, and not for channels."""
    groups = reshape(x, (x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]))
    affine = (reshape(each, (num_groups, -1, *[1] * (x.ndim - 2))) for each in (scale, bias))
    moments = _moments(groups, range(2, groups.ndim))
    return reshape(_normalised(groups, *moments, epsilon, *affine), x.shape)


@operator("BatchNormalization")
def _batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Value]:
    affine, saved = _by_channel(x, scale, bias), (mean, variance)
    if not training_mode:
        mean, variance = _by_channel(x, *saved)
        return [_normalised(x, mean, variance, epsilon, *affine)]
    own = _moments(x, [0, *range(2, x.ndim)])
    running = (
        old * momentum + reshape(new, old.shape) * (1 - momentum)
        for old, new in zip(saved, own, strict=True)
    )
    return [_normalised(x, *own, epsilon, *affine), *running]


@operator("LpNormalization")
def _lp_normalization(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    norm = reduced(f"L{checks.integer('p', p, 1, 2)}", x, [axis])
    return where(apply("equal", norm, 0), 0, x / norm)


@operator("LRN")
def _local_response(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    wide = cast(x, checks.sum_dtype(x.dtype))
    squares = padded(wide * wide, 1, (checks.integer("size", size, 1) - 1) // 2, size // 2)
    shape = resized(x.shape, 1, x.shape[1], size)
    means = summed("average", Value("windows", [squares], shape, wide.dtype, axis=1, step=1), [2])
    return x / apply("power", reshape(means, x.shape) * alpha + bias, beta)
