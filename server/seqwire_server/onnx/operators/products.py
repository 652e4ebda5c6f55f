"""Matrix products."""

import math

from seqwire._shared.checks import invalid
from seqwire_server.onnx.operators.reductions import reduced
from seqwire_server.onnx.operators.table import operator
from seqwire_server.onnx.values import Value, call, permute, reshape, sliced, transposed


@operator("MatMul")
def matmul(a: Value, b: Value) -> Value:
    return call("matmul", a=a, b=b)[0]


@operator("Gemm")
def _gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transa: int = 0,
    transb: int = 0,
) -> Value:
    product = matmul(transposed(a) if transa else a, transposed(b) if transb else b)
    product = product if alpha == 1 else product * alpha
    return product + (c if beta == 1 else c * beta) if c and beta else product


@operator("Einsum")
def _einsum(*inputs: Value, equation: str) -> Value:
    """From left to right, each pair is one stack of matrix products."""
    terms, result = _letters(equation, inputs)
    x, own = _without_repeats(inputs[0], terms[0])
    for number in range(1, len(inputs)):
        later = {*result, *"".join(terms[number + 1 :])}
        x, own = _contracted(x, own, *_without_repeats(inputs[number], terms[number]), later)
    return _arranged(x, own, result)


def _letters(equation: str, inputs: tuple[Value, ...]) -> tuple[list[str], str]:
    """With a digit for each axis under an ellipsis, counted from the last."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(inputs) > 16 or len(equation) > 1000:
        raise invalid("equation", equation, "one with at most 16 operands")
    terms = [
        term.replace("...", "76543210"[8 - (x.ndim - len(term) + 3) :])
        for term, x in zip(left.split(","), inputs, strict=True)
    ]
    if [*map(len, terms)] != [x.ndim for x in inputs]:
        raise invalid("equation", equation, "a letter for each axis of each operand")
    every = "".join(terms)
    hidden = "".join(sorted({*filter(str.isdigit, every)}, reverse=True))
    single = sorted(each for each in every if each.isalpha() and every.count(each) == 1)
    return terms, right.replace("...", hidden) if arrow else hidden + "".join(single)


def _without_repeats(x: Value, letters: str) -> tuple[Value, str]:
    """A letter that stands twice takes the diagonal."""
    while repeats := [n for n, each in enumerate(letters) if letters.index(each) < n]:
        pair = letters.index(letters[repeats[0]]), repeats[0]
        others = [axis for axis in range(x.ndim) if axis not in pair]
        x, size = permute(x, [*others, *pair]), x.shape[pair[0]]
        x = sliced(reshape(x, (*x.shape[:-2], size * size)), -1, None, None, size + 1)
        letters = "".join(letters[axis] for axis in (*others, pair[0]))
    return x, letters


def _arranged(x: Value, letters: str, wanted: str) -> Value:
    """With the other axes summed."""
    if gone := [axis for axis, each in enumerate(letters) if each not in wanted]:
        x = reduced("Sum", x, gone, keepdims=0)
    kept = [each for each in letters if each in wanted]
    return permute(x, [*map(kept.index, wanted)])


def _contracted(a: Value, left: str, b: Value, right: str, later: set[str]) -> tuple[Value, str]:
    stack = "".join(each for each in left if each in right and each in later)
    inner = "".join(each for each in left if each in right and each not in later)
    rows = "".join(each for each in left if each not in right and each in later)
    columns = "".join(each for each in right if each not in left and each in later)
    a, b = _arranged(a, left, stack + rows + inner), _arranged(b, right, stack + inner + columns)
    lead = len(stack)
    own = a.shape[lead : lead + len(rows)], b.shape[lead + len(inner) :]
    depth = math.prod(b.shape[lead : lead + len(inner)])
    product = matmul(
        reshape(a, (*a.shape[:lead], math.prod(own[0]), depth)),
        reshape(b, (*b.shape[:lead], depth, math.prod(own[1]))),
    )
    return reshape(product, (*product.shape[:lead], *own[0], *own[1])), stack + rows + columns
