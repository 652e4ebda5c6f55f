"""ONNX's operators. Each is a function of values, and importing its module enters it."""

from seqwire_server.onnx.operators import (  # noqa: F401
    attention,
    control,
    convolution,
    elementwise,
    fourier,
    indexing,
    normalization,
    products,
    recurrent,
    reductions,
    resizing,
    sampling,
    shapes,
)
from seqwire_server.onnx.operators.table import OPERATORS, Operator

__all__ = ["OPERATORS", "Operator"]
