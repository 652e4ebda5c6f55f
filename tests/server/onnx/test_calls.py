"""The calls that a graph becomes: how few they are, and that a GPU can compile them."""

import collections

import numpy as np
import pytest
import torch
from torch import nn

from helpers import acoustic
from helpers.graphs import Function, exported, finished, loaded, written
from helpers.planner import Planner
from seqwire._shared.checks import Described
from seqwire_server.backends.cpu import CpuBackend
from seqwire_server.onnx import Runner, SequenceRunner


def calls(path, shape, dtype="float32"):
    """Each one's label, and the size of its largest result."""
    runner = Runner(*loaded(path, dtype))
    shapes = {runner.model.graph.inputs[0].name: Described(shape, "float32")}
    plan = finished(runner._stage(shapes, [])).built.plan
    assert all(segment.replayable for segment in plan._segments)
    steps = [step for segment in plan._segments for step in segment.steps]
    return [
        (step.operation.label, np.prod((step.places or step.call.written)[0].shape))
        for step in steps
    ]


@pytest.fixture(scope="module")
def wav2vec2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wav2vec2")
    return acoustic.Tiny(folder, acoustic.wav2vec2).folder / "model.onnx"


def test_views_and_shape_arithmetic_cost_nothing(tmp_path):
    def views(x):
        return x.view(x.size(0), x.size(1) // 2, -1).permute(2, 0, 1)[1:, :, ::2].unsqueeze(1)

    assert calls(exported(tmp_path, Function(views), torch.ones(2, 6, 4)), (3, 10, 4)) == []


def test_elementwise_operations_are_fused_across_views(tmp_path):
    def gated(x):
        a, b = (x.transpose(1, 2) * 2 + 1).chunk(2, 1)
        return (a * b.sigmoid()).transpose(1, 2)

    path = exported(tmp_path, Function(gated), torch.ones(2, 6, 4))
    assert calls(path, (3, 10, 4)) == [("elementwise", 60)]


def test_a_normalisation_that_is_written_out_is_one_call_with_the_sum_before_it(tmp_path):
    nn.init.normal_((norm := nn.LayerNorm(4)).bias)
    module = Function(lambda x, norm: norm(x + x.relu()), norm)
    path = exported(tmp_path, module, torch.ones(2, 6, 4), opset_version=14)
    assert calls(path, (3, 10, 4)) == [("lines", 120)]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_transformer_layer_is_nine_calls(wav2vec2, dtype):
    labels = [label for label, _ in calls(wav2vec2, (2, 8000), dtype)]
    assert labels[-11:-2] == [
        *("matmul", "elementwise", "attention", "matmul", "lines"),  # q, k and v are one product.
        *("matmul", "elementwise", "matmul", "lines"),
    ]


def test_wav2vec2_stores_its_largest_tensor_twice_and_only_groups_are_convolved(wav2vec2):
    made = calls(wav2vec2, (2, 160_000))
    assert [label for label, size in made if size == 2 * 9999 * 8] == ["matmul", "elementwise"]
    counts = collections.Counter(label for label, _ in made)
    assert (counts["convolution"], counts["total"]) == (1, 2)


def test_a_constant_is_folded_unless_it_outgrows_its_operands(tmp_path):
    text = "(float[?] x) => (float[?, ?] y) { t = Transpose(w) c = Add(w, t) y = Mul(x, c) }"
    square, column = np.ones((300, 300), np.float32), np.ones((300, 1), np.float32)
    for weight, operands in (square, 2), (column, 3):
        runner = Runner(*loaded(written(tmp_path, text, w=weight)))
        plan = finished(runner._stage({"x": Described((300,), "float32")}, [])).built.plan
        [step] = plan._segments[0].steps
        assert len(step.call.operands()) == operands + 1


def test_a_gpu_can_compile_the_kernels_of_a_padded_batch_in_float16(wav2vec2):
    backend = CpuBackend()
    backend.name, backend.primitives = "cuda", Planner()
    runner = SequenceRunner(*loaded(wav2vec2, "float16", backend), "input_values", "logits")
    runner._frames = runner._frames._replace(offset=-132, step=320)  # No kernel runs, to test it.
    finished(runner.run(np.zeros((2, 8000), np.float32), np.array([8000, 5000])))
    assert any("erf(" in source for source in backend.primitives.sources)
    backend.primitives.assert_all_compile(90)
