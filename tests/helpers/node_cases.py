"""ONNX's own cases for the operators that the server has."""

import collections
import functools
import re
import warnings

import numpy as np
import onnx

from seqwire._shared.onnx_files import ONNX_DTYPES, graphs_in
from seqwire_server.onnx.operators import OPERATORS

LEFT_OUT = {
    "test_training_dropout(_default)?(_mask)?": "it expects NumPy's random numbers",
    "test_logsoftmax_small_log_probability.*_expanded.*": "ONNX's own evaluator fails it",
    "test_dft_inverse(_opset19)?": "it expects a float32 FFT's rounding errors where 0 is right",
}
if tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24):
    for pattern in "resize_downsample_scales_.*_align_corners", "averagepool_3d.*is_1_ceil.*True":
        LEFT_OUT[f"test_{pattern}"] = "ONNX 1.24 changed what it expects"


def has_our_types(model):
    graphs = [*graphs_in(model.graph)]
    types = [each.type for each in (*model.graph.input, *model.graph.output)]
    numbers = [each.tensor_type.elem_type for each in types]
    numbers += [each.data_type for graph in graphs for each in graph.initializer]
    attributes = (each for graph in graphs for node in graph.node for each in node.attribute)
    numbers += [
        x.i if x.name == "to" else x.t.data_type for x in attributes if x.name in ("to", "value")
    ]
    return set(numbers) <= ONNX_DTYPES.keys()


@functools.cache
def node_cases():
    """By operator. One with several operators is under the one that has the fewest."""
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        every = collect_testcases(None)
    usable = []
    for case in every:
        nodes = [node for graph in graphs_in(case.model.graph) for node in graph.node]
        names = {node.domain + node.op_type for node in nodes}
        is_left_out = any(re.fullmatch(pattern, case.name) for pattern in LEFT_OUT)
        if names <= OPERATORS.keys() and has_our_types(case.model) and not is_left_out:
            usable.append((case, names))
    counts = collections.Counter(name for _, names in usable for name in names)
    by_operator = {name: [] for name in counts}
    for case, names in usable:
        by_operator[min(sorted(names), key=counts.get)].append(case)
    return by_operator


def as_array(value):
    is_message = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_message else np.asarray(value)
