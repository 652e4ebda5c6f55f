"""Recurrent modules, packed sequences and the CTC loss, against the CPU."""

import copy
import gc

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from helpers.torch_device import (
    assert_like_the_cpu,
    assert_same_results,
    commands_and_waits,
    with_gradients,
)

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")

MODULES = {
    "lstm": lambda: nn.LSTM(5, 6, 2, bidirectional=True),
    "projected": lambda: nn.LSTM(5, 6, 2, proj_size=3, batch_first=True),
    "gru": lambda: nn.GRU(5, 6, bias=False, bidirectional=True),
    "tanh": lambda: nn.RNN(5, 6, 3, batch_first=True),
    "relu": lambda: nn.RNN(5, 6, nonlinearity="relu"),
}


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def frames(*shape):
    return torch.randn(shape or (4, 4, 5), dtype=torch.float64, requires_grad=True)


def assert_same_with_weights(device, module, function, x):
    """`function` takes the module and x."""
    module = module.double()
    ours, there = copy.deepcopy(module).to(device), x.detach().to(device).requires_grad_()
    expected = with_gradients(function, (module, x), [*module.parameters()])
    for _ in range(2):
        assert_same_results(with_gradients(function, (ours, there), [*ours.parameters()]), expected)


def packed(module, x):
    rows = pack_padded_sequence(x, [2, 4, 1, 4], module.batch_first, enforce_sorted=False)
    y, states = module(rows)
    return pad_packed_sequence(y, module.batch_first, -1.5, total_length=6), states


USES = {
    "padded": lambda module, x: module(x),
    "packed": packed,
    "one sequence": lambda module, x: module(x[0]),
    "twice": lambda module, x: module(2 * x, module(x)[1]),
    "states alone": lambda module, x: module(x)[1],
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("kind", MODULES)
def test_modules(device, kind, use):
    assert_same_with_weights(device, MODULES[kind](), USES[use], frames())


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_cells(device, kind, bias):
    def run(cell, x):
        return cell(x[2], cell(x[1], cell(x[0])))

    assert_same_with_weights(device, kind(5, 6, bias), run, frames())


def test_modules_with_the_same_settings_keep_their_own_weights(device):
    def run(modules, x):
        for module in (*modules, modules[0]):
            x = module(x)[0]
        return x

    assert_same_with_weights(device, nn.ModuleList(nn.GRU(5, 5) for _ in range(3)), run, frames())


def test_weights_may_be_computed(device):
    def run(module, x):
        weights = {name: each.tanh() for name, each in module.named_parameters()}
        return torch.func.functional_call(module, weights, (x,))

    assert_same_with_weights(device, nn.LSTM(5, 6), run, frames())


def test_a_retained_graph_runs_backward_again(device):
    def run(module, x):
        y = module(x)[0].sum()
        first = torch.autograd.grad(y, [x, *module.parameters()], retain_graph=True)
        return first, y

    assert_same_with_weights(device, nn.LSTM(5, 6), run, frames())


def test_saved_tensors_may_be_copied_away(device):
    def run(module, x):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
            return module(x)

    assert_same_with_weights(device, nn.GRU(5, 6), run, frames())


def test_a_write_through_data_is_seen_and_inference_mode_leaves_no_mark(device):
    module, x = nn.GRU(5, 6).double(), frames()
    ours = copy.deepcopy(module).to(device)
    with torch.inference_mode():
        assert_same_results(ours(x.to(device)), module(x))
    for each in (module, ours):
        each.weight_hh_l0.data.mul_(2)
        each(x.to(each.weight_hh_l0.device))[0].sum().backward()
    assert_same_results(ours.weight_ih_l0.grad, module.weight_ih_l0.grad)


def test_a_second_derivative_is_refused(device):
    x = frames().to(device)
    [gradient] = torch.autograd.grad(nn.GRU(5, 6).to(x)(x)[0].sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="double backward"):
        gradient.sum().backward()


def test_dropout_follows_the_seed_and_the_mode(device):
    module, x = nn.LSTM(5, 6, 2, dropout=0.5).double(), frames()
    ours, there = copy.deepcopy(module).to(device), x.to(device)
    torch.manual_seed(1)
    first, second = ours(there)[0], ours(there)[0]
    torch.manual_seed(1)
    with torch.no_grad():
        assert torch.equal(ours(there)[0], first)
    assert not torch.equal(first, second)
    assert_same_with_weights(device, module.eval(), USES["padded"], x)

    def seeded(x):
        torch.manual_seed(2)
        return ours(x.to(device))[0].cpu()

    assert torch.autograd.gradcheck(seeded, frames(2, 2, 5), fast_mode=True)


def test_without_tf32_float32_is_exact(device):
    module, x = nn.LSTM(32, 32), torch.randn(20, 4, 32)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_same_results(copy.deepcopy(module).to(device)(x.to(device)), module(x))


def test_layers_are_shared_and_go_with_their_modules(device):
    x = torch.ones(3, 2, 64, device=device)
    before, modules = torch.seqwire.memory_allocated(), [nn.GRU(64, 64) for _ in range(3)]
    size = sum(each.nbytes for each in modules[0].parameters())
    for module in modules:
        module.to(device)(x)
    assert torch.seqwire.memory_allocated() == before + (3 + 2) * size
    del module, modules
    gc.collect()
    assert torch.seqwire.memory_allocated() == before


def test_a_pass_is_freed_by_its_backward_pass(device):
    module, x = nn.GRU(8, 8).to(device), torch.ones(50, 4, 8, device=device)
    module(x)[0].sum().backward()
    before, loss = torch.seqwire.memory_allocated(), module(x)[0].sum()
    loss.backward()
    assert torch.seqwire.memory_allocated() == before + loss.nbytes


@pytest.mark.parametrize("lengths_there", [False, True])
def test_a_step_does_not_wait_and_its_calls_do_not_grow_with_the_frames(device, lengths_there):
    module = nn.LSTM(5, 6, 2, dropout=0.1).to(device)

    def step(count):
        lengths = torch.tensor([count, count - 1, 3])
        rows = pack_padded_sequence(torch.randn(count, 3, 5).to(device), lengths)
        scores = pad_packed_sequence(module(rows)[0])[0].log_softmax(2)
        targets = torch.ones(3, 2, dtype=torch.int64), lengths, torch.tensor([2, 1, 2])
        module.zero_grad()
        functional.ctc_loss(
            scores, *(x.to(device) if lengths_there else x for x in targets)
        ).backward()

    step(5)
    short, long = (commands_and_waits(step, count) for count in (6, 90))
    assert short == long
    assert long[1] == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
@pytest.mark.parametrize("rest", [(), (2, 3)])
def test_packing_takes_any_type_and_shape(device, rest, dtype):
    def run(x):
        rows = pack_padded_sequence(x, [3, 3, 1], batch_first=True)
        return rows.data, rows.batch_sizes, pad_packed_sequence(rows, padding_value=1)

    x = (4 * torch.randn(3, 4, *rest)).to(dtype)
    assert_like_the_cpu(device, run, x.requires_grad_(dtype.is_floating_point))


@pytest.mark.parametrize(
    ("lengths", "words"),
    [([2, 3], "sorted"), ([2, 0], "greater than 0"), ([2], "batch_size"), ([5, 1], "at most 4")],
)
def test_packing_refuses_wrong_lengths(device, lengths, words):
    with pytest.raises(RuntimeError, match=words):
        pack_padded_sequence(torch.ones(4, 2, device=device), lengths)


LABELS = torch.tensor([[1, 1, 3], [3, 0, 0], [0, 1, 3], [1, 3, 3]])
TARGETS = {
    "padded": (LABELS, torch.tensor([7, 4, 5, 6]), torch.tensor([3, 1, 0, 3])),
    "flat": (LABELS.flatten()[:7].int(), (7, 4, 5, 6), (3, 1, 0, 3)),
}


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("form", TARGETS)
@pytest.mark.parametrize("normalises", [True, False])
def test_ctc_loss(device, normalises, form, reduction):
    def loss(x, *targets):
        scores = x.log_softmax(2) if normalises else x
        return functional.ctc_loss(scores, *targets, blank=2, reduction=reduction)

    x = frames(7, 4, 4).log_softmax(2).detach().requires_grad_()
    assert_like_the_cpu(device, loss, x, *TARGETS[form])
    assert_like_the_cpu(device, lambda x: loss(x, *TARGETS[form]), x)


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_ctc_loss_of_labels_that_do_not_fit(device, reduction):
    def loss(x, zero_infinity=True):
        targets = LABELS, (3, 4, 5, 6), (3, 1, 0, 3)
        return functional.ctc_loss(x.log_softmax(2), *targets, 2, reduction, zero_infinity)

    assert_like_the_cpu(device, loss, x := frames(7, 4, 4))
    assert_like_the_cpu(device, loss, x.detach(), False)


def test_ctc_loss_of_one_sequence_with_nan_in_its_padding(device):
    x = torch.cat([frames(5, 4).log_softmax(1), torch.full((2, 4), torch.nan)])
    given = x.detach().requires_grad_(), LABELS[0], torch.tensor(5), torch.tensor(3)
    assert_like_the_cpu(device, nn.CTCLoss(reduction="none"), *given)


@pytest.mark.parametrize("place", ["cpu", "seqwire"])
def test_a_wrong_label_is_named(device, place):
    x, labels = torch.zeros(3, 1, 4, device=device), torch.tensor([[1, 4]], device=place)
    with pytest.raises(RuntimeError, match=r"aten.ctc_loss.*labels\[0\]\[1\] is 4"):
        functional.ctc_loss(x, labels, [3], [2]).item()
