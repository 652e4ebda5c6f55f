"""Tracing and export give PyTorch's graphs. What cannot work is refused by name."""

import functools
import io

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import seqwire.torch
from helpers.compare import TOLERANCE
from helpers.twins import (
    CELLS,
    INPUT,
    LENGTHS,
    assert_alike,
    assert_match,
    batch,
    draw,
    trained,
    twins,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning",
    "ignore::FutureWarning",
    "ignore::torch.jit.TracerWarning",
    "ignore:The tensor attributes",  # Of torch.export, about any recurrent module.
)

# Targets, input lengths and target lengths.
EXAMPLE = torch.tensor([[1, 2], [2, 3], [1, 1]]), torch.tensor([5, 4, 5]), torch.tensor([2, 1, 2])
OTHER = torch.tensor([[3, 2], [2, 2], [4, 1]]), torch.tensor([4, 5, 3]), torch.tensor([1, 2, 2])


class Model(nn.Module):
    """Runs `script(part, *arguments)`."""

    def __init__(self, part, script=lambda part, *arguments: part(*arguments)):
        super().__init__()
        self.part, self.script = part, script

    def forward(self, *arguments):
        return self.script(self.part, *arguments)


def ragged(rnn, x, lengths):
    y, last = rnn(pack_padded_sequence(x, lengths, enforce_sorted=False))
    return pad_packed_sequence(y)[0], last


def saved_trace(model, example):
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(model, example), file)
    file.seek(0)
    return torch.jit.load(file)


RECORDERS = {
    "trace": torch.jit.trace,
    "saved trace": saved_trace,
    "export": lambda model, example: torch.export.export(model, example).module(),
    "make_fx": lambda model, example: make_fx(model)(*example),
}


def warns_recorded(name):
    return pytest.warns(UserWarning, match=f"seqwire.torch.{name} .* does not use the server")


def refuses(name, feature):
    return pytest.raises(
        NotImplementedError, match=f"seqwire.torch.{name} does not support {feature}"
    )


@CELLS
@pytest.mark.parametrize("recorder", RECORDERS)
def test_a_recorded_module_takes_new_input(gpu, name, own, recorder):
    ours, theirs = twins(gpu, name, bidirectional=True, **own)
    with warns_recorded(name):
        graph = RECORDERS[recorder](Model(ours), (batch(),))
    assert_match(graph(batch(1)), theirs(batch(1)))
    assert_alike((ours, theirs), lambda module: trained(module, module(batch(2))))


@CELLS
def test_a_traced_module_takes_new_lengths(gpu, name, own):
    ours, theirs = twins(gpu, name, bidirectional=True, **own)
    with warns_recorded(name):
        graph = torch.jit.trace(Model(ours, ragged), (batch(), torch.tensor(LENGTHS)))
    given = batch(1), torch.tensor([5, 2, 2])  # As many frames in all.
    assert_match(trained(ours, graph(*given)), trained(theirs, ragged(theirs, *given)))


def test_a_model_with_an_exported_method_is_traced(gpu):
    class Exporting(Model):
        @torch.jit.export
        def width(self) -> int:
            return 4

    ours, theirs = twins(gpu, "GRU")
    with warns_recorded("GRU"):
        graph = torch.jit.trace(Exporting(ours), batch())
    assert graph.width() == 4
    assert_match(graph(batch(1)), theirs(batch(1)))


def test_an_exported_module_takes_another_batch_size(gpu):
    ours, theirs = twins(gpu)
    shapes = ({1: torch.export.Dim.DYNAMIC},)
    with warns_recorded("LSTM"):
        graph = torch.export.export(ours, (batch(),), dynamic_shapes=shapes).module()
    x = draw(5, 8, INPUT)
    assert_match(graph(x), theirs(x))


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_export(gpu, tmp_path, name, dynamo):
    pytest.importorskip("onnxscript")
    runtime = pytest.importorskip("onnxruntime")
    ours, theirs = twins(gpu, name)
    path, example = str(tmp_path / "model.onnx"), (batch().float(),)
    with warns_recorded(name):
        torch.onnx.export(ours.float().eval(), example, path, input_names=["x"], dynamo=dynamo)
    outputs = runtime.InferenceSession(path).run(None, {"x": batch(1).float().numpy()})
    assert_match(list(map(torch.from_numpy, outputs)), theirs(batch(1)), TOLERANCE["float32"])


@pytest.mark.parametrize("name", ["ctc_loss", "CTCLoss"])
@pytest.mark.parametrize("recorder", ["trace", "saved trace", "make_fx"])
def test_a_recorded_loss_takes_new_targets_and_lengths(gpu, name, recorder):
    options = {"blank": 6, "reduction": "none", "zero_infinity": True}
    if name == "CTCLoss":
        ours = seqwire.torch.CTCLoss(**options, session=gpu)
    else:
        ours = functools.partial(seqwire.torch.ctc_loss, **options, session=gpu)
    with warns_recorded(name):
        graph = RECORDERS[recorder](Model(ours), (batch().log_softmax(2), *EXAMPLE))

    def script(loss):
        x = batch(1).requires_grad_()
        losses = loss(x.log_softmax(2), *OTHER)
        return losses, torch.autograd.grad(losses, x, draw(3))

    assert_alike((graph, nn.CTCLoss(**options)), script)


def drop_in(gpu, name):
    """A model that takes a batch, and gives one tensor."""
    if name == "CTCLoss":
        return Model(seqwire.torch.CTCLoss(session=gpu), lambda loss, x: loss(x, *EXAMPLE))
    if name == "ctc_loss":
        return Model(seqwire.torch.ctc_loss, lambda loss, x: loss(x, *EXAMPLE, session=gpu))
    if name == "forced_align":
        align = functools.partial(seqwire.torch.forced_align, session=gpu)
        return Model(align, lambda align, x: align(x.transpose(0, 1), *EXAMPLE)[1])
    return Model(twins(gpu, name)[0], lambda rnn, x: rnn(x)[0])


NAMES = pytest.mark.parametrize("name", [n for n in seqwire.torch.__all__ if n != "device"])


@pytest.mark.parametrize("recorder", ["trace", "export", "make_fx"])
def test_forced_align_is_not_recorded_as_a_constant(gpu, recorder):
    with refuses("forced_align", "tracing or export"):
        RECORDERS[recorder](drop_in(gpu, "forced_align"), (batch(),))


@NAMES
def test_scripting_is_refused(gpu, name):
    thing = getattr(seqwire.torch, name)
    with refuses(name, "torch.jit.script"):
        torch.jit.script(drop_in(gpu, name).part if isinstance(thing, type) else thing)


MODULES = pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM", "CTCLoss"])


@MODULES
def test_scripting_a_model_that_holds_a_module_is_refused(gpu, name):
    with refuses(name, "torch.jit.script"):
        torch.jit.script(nn.Sequential(nn.ReLU(), nn.Sequential(drop_in(gpu, name).part)))


@MODULES
@pytest.mark.parametrize("nested", [False, True])
def test_a_model_that_ignores_a_module_is_scripted(gpu, name, nested):
    model = drop_in(gpu, name)

    class Ignoring(nn.Module):
        __jit_ignored_attributes__ = ("ignored",)

        def __init__(self):
            super().__init__()
            self.ignored = model if nested else model.part

        def forward(self, x):
            return 2 * x

    assert_match(torch.jit.script(Ignoring())(batch()), 2 * batch())


@NAMES
def test_symbolic_tracing_is_refused(gpu, name):
    with refuses(name, "torch.fx.symbolic_trace"):
        torch.fx.symbolic_trace(nn.Sequential(drop_in(gpu, name)))


def test_symbolic_tracing_takes_a_module_as_a_leaf(gpu):
    class Tracer(torch.fx.Tracer):
        def is_leaf_module(self, module, path):
            return isinstance(module, nn.RNNBase)

    ours, theirs = twins(gpu)
    model = nn.Sequential(ours)
    assert_match(torch.fx.GraphModule(model, Tracer().trace(model))(batch()), theirs(batch()))


@NAMES
@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda f: torch.func.grad(lambda x: f(x).sum())(batch()), id="grad"),
        pytest.param(lambda f: torch.func.jvp(f, (batch(),), (batch(1),)), id="jvp"),
        pytest.param(lambda f: torch.func.vmap(f)(batch()[None]), id="vmap"),
        pytest.param(lambda f: torch.func.functionalize(f)(batch()), id="functionalize"),
    ],
)
def test_function_transforms_are_refused(gpu, name, transform):
    with refuses(name, "torch.func"):
        transform(drop_in(gpu, name))


def test_forced_align_works_within_vmap_on_arguments_that_are_not_mapped(gpu):
    align, x, scales = drop_in(gpu, "forced_align"), batch(), draw(2, 1, 1)
    assert_match(torch.func.vmap(lambda scale: scale * align(x))(scales), scales * align(x))


@pytest.mark.parametrize("name", ["LSTM", "GRU", "RNN", "CTCLoss", "ctc_loss"])
def test_forward_mode_is_refused(gpu, name):
    with forward_ad.dual_level(), refuses(name, "forward-mode AD"):
        drop_in(gpu, name)(forward_ad.make_dual(batch(), batch(1)))


def test_batched_gradients_are_refused(gpu):
    x = batch().requires_grad_()
    y = drop_in(gpu, "GRU")(x)
    upstream = draw(2, *y.shape)
    with refuses("GRU", "batched gradients"):
        torch.autograd.grad(y, x, upstream, retain_graph=True, is_grads_batched=True)
    with refuses("GRU", "torch.func"):
        torch.func.vmap(lambda dy: torch.autograd.grad(y, x, dy))(upstream)
