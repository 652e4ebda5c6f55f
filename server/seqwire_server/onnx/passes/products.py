"""Making few and large matrix products: of convolutions over time, and of neighbouring ones."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from seqwire_server.onnx.operators.products import matmul
from seqwire_server.onnx.passes.rewriting import Pass, rewrite
from seqwire_server.onnx.values import (
    Value,
    concatenate,
    ordered,
    padded,
    permute,
    reshape,
    sliced,
    transposed,
)

MAX_JOINED = 4
ALIGNMENT = 8  # Elements. cuBLAS is fast only on rows that are multiples of 16 bytes.


def convolve_by_products(outputs: Sequence[Value]) -> Pass:
    return rewrite(outputs, _as_product)


def _as_product(value: Value) -> Value | None:
    """With the channels last, a window is one row in memory, and the windows are a matrix."""
    options = value.attributes
    if (value.op, value.ndim) != ("convolution", 3) or not value.inputs[0].size * value.size:
        return None
    if options["groups"] > 1 or options["dilation"] != (1,) or len(options["padding"]) != 2:
        return None
    (x, weight), (batch, _, count) = value.inputs, value.shape
    outputs, channels, taps = weight.shape
    rows, [step] = padded(transposed(x), 1, *options["padding"]), options["stride"]
    if (taps, step) != (1, 1):
        rows = Value("windows", [rows], (batch, count, taps, channels), x.dtype, axis=1, step=step)
    rows = reshape(rows, (batch, count, depth := taps * channels))
    matrix = reshape(permute(weight, (0, 2, 1)), (outputs, depth))
    spare = -depth % ALIGNMENT * (depth < 64)
    return transposed(matmul(padded(rows, 2, 0, spare), transposed(padded(matrix, 1, 0, spare))))


def swap_heads(outputs: Sequence[Value]) -> Pass:
    """Attention writes each position's heads together, as the product after it reads them."""

    def swapped(y: Value) -> Value | None:
        if y.op != "attention":
            return None
        batch, heads, positions, width = y.shape
        options = y.attributes | {"swapped": True}
        return permute(
            Value(y.op, y.inputs, (batch, positions, heads, width), y.dtype, **options),
            (0, 2, 1, 3),
        )

    return rewrite(outputs, swapped)


def join_products(outputs: Sequence[Value]) -> Pass:
    """Products of one tensor with several weights become one, as do their biases."""
    users, groups = defaultdict(list), defaultdict(list)
    values = ordered(outputs)
    for value in values:
        for each in value.inputs:
            users[each].append(value)
        if value.op == "matmul" and value.inputs[1].is_constant and value.inputs[1].ndim == 2:
            groups[value.inputs[0]].append(value)

    def with_bias(product: Value) -> tuple[Value, Value | None]:
        if len(users[product]) == 1 and (user := users[product][0]).op == "add":
            bias = user.inputs[user.inputs[0] is product]
            if bias.is_constant and bias.shape == product.shape[-1:] and bias.dtype == user.dtype:
                return user, bias
        return product, None

    replaced: dict[Value, tuple[Value, Value, Value | None, int, int]] = {}
    for x, products in groups.items():
        if not 1 < len(products) <= MAX_JOINED:
            continue
        ends, biases = zip(*map(with_bias, products), strict=True)
        bias = concatenate(biases, 0) if all(biases) else None
        weight = concatenate([each.inputs[1] for each in products], 1)
        edges = itertools.pairwise(itertools.accumulate((p.shape[-1] for p in products), initial=0))
        for old, edge in zip(ends if bias else products, edges, strict=True):
            replaced[old] = x, weight, bias, *edge

    new, joined = dict[Value, Value](), dict[Value, Value]()
    for value in values:
        if value in replaced:
            x, weight, bias, start, stop = replaced[value]
            if x not in joined:
                joined[x] = matmul(new[x], weight) + bias if bias else matmul(new[x], weight)
            new[value] = sliced(joined[x], -1, start, stop)
        else:
            new[value] = value.remade([new[each] for each in value.inputs])
        yield None
    return [new[each] for each in outputs]
