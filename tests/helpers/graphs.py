"""Writing and exporting ONNX graphs, and running them in onnxruntime or in this process."""

import warnings

import numpy as np
import onnx
import onnxruntime
import torch

from seqwire_server.backends import open_backend
from seqwire_server.objects.handles import Handles
from seqwire_server.objects.memory import Account
from seqwire_server.objects.scope import Scope
from seqwire_server.onnx import Model, read_graph

onnxruntime.set_default_logger_severity(3)


def parsed(text, opset=20, **weights):
    """From ONNX's textual syntax for a graph."""
    head = f'<ir_version: 9, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(f"{head} main {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return model


def written(folder, text, opset=20, **weights):
    onnx.save(parsed(text, opset, **weights), path := folder / "model.onnx")
    return path


class Function(torch.nn.Module):
    """`function(x, *layers)`, as a module that holds the layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, torch.nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def exported(folder, module, x, axes=(0, 1), dynamo=False, **options):
    """From x to y, with those axes of x free."""
    if dynamo:
        options["dynamic_shapes"] = (dict.fromkeys(axes, torch.export.Dim.AUTO),)
    else:
        options["dynamic_axes"] = {"x": {axis: f"size{axis}" for axis in axes}}
    path, names = folder / "model.onnx", {"input_names": ["x"], "output_names": ["y"]}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(), (x,), path, dynamo=dynamo, verbose=False, **names, **options
        )
    return path


def oracle(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def assert_matches(model, peer, inputs, tolerance=1e-3):
    """In each of three runs, since a GPU captures a plan at its second."""
    expected = peer.run(None, inputs)
    for _ in range(3 if model._link.server.backend == "cuda" else 1):
        for got, wanted in zip(model.run(**inputs).values(), expected, strict=True):
            np.testing.assert_allclose(got.numpy(), wanted, rtol=0, atol=tolerance, strict=True)


def loaded(path, dtype="float32", backend=None):
    """A scope and a model, as a server has them, on the CPU."""
    backend, memory = backend or open_backend("cpu", 0), Account("the test", 1 << 33)
    return Scope(backend, Handles(), memory), Model(backend, memory, read_graph(path), dtype)


def finished(work):
    """What a generator returns."""
    try:
        while True:
            next(work)
    except StopIteration as stop:
        return stop.value
