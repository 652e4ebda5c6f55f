"""Computing a float32 graph in float16.

Products take and give float16, and what follows from them stays so. Sums, and all that no product
has touched, such as lengths and positions, stay float32.
"""

import math
from collections.abc import Sequence

from seqwire_server.onnx.folding import ELEMENTWISE, VIEWS
from seqwire_server.onnx.passes.rewriting import Pass, rewrite
from seqwire_server.onnx.values import Value, apply, cast

_LARGEST = 65504
_PRODUCTS = {"attention", "convolution", "convolution_transposed", "matmul", "rnn_forward"}
_OF_ANY_TYPES = ELEMENTWISE | VIEWS | {"concatenate", "layer_norm", "result"}
_OF_ONE_OPERAND = {*("average_pool", "gather", "max", "max_pool", "min", "softmax", "sort", "take")}


def in_float16(outputs: Sequence[Value]) -> Pass:
    return rewrite(outputs, _narrowed)


def _narrowed(value: Value) -> Value | None:
    if value.dtype != "float32" or value.is_constant or value.op in ("total", "average"):
        return None
    if value.op in _PRODUCTS:
        names = value.attributes["operands"]  # A recurrent layer's weights follow these.
        operands = [
            x if name in ("mask", "lengths") else cast(x, "float16")
            for name, x in zip(names, value.inputs, strict=False)
        ]
        return value.remade([*operands, *value.inputs[len(names) :]], "float16")
    if all(each.dtype != "float16" for each in value.inputs):
        return None
    if value.op == "where" and any(_LARGEST < abs(x.number or 0) < math.inf for x in value.inputs):
        return None  # A mask's lowest score must stay finite.
    if value.op == "gelu" and value.attributes["approximate"] == "none":
        [x] = value.inputs  # A GPU's erf is quicker than its erfc, whose tail float16 would lose.
        return x * (apply("erf", x * math.sqrt(0.5)) * 0.5 + 0.5)
    if value.op in _OF_ANY_TYPES or value.op in _OF_ONE_OPERAND:
        return value.remade(value.inputs, "float16")
    return value.remade([cast(x, "float32") if x.dtype == "float16" else x for x in value.inputs])
