"""What training scripts do besides computing."""

import copy
import threading
import warnings

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

import seqwire.torch
from helpers.torch_device import assert_same_results, commands_and_waits, with_gradients


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.rnn = nn.Linear(4, 8), nn.GRU(8, 8, 2, dropout=0.3)

    def forward(self, x):
        return nn.functional.dropout(self.rnn(nn.functional.dropout(self.first(x), 0.4))[0], 0.2)


def train(model, optimizer, x, steps=3):
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        losses.append(model(x).square().mean())
        losses[-1].backward()
        optimizer.step()
    return losses


@pytest.mark.parametrize("autocasts", [False, True])
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_dropout_and_saves_memory(device, reentrant, autocasts):
    block, x = Block().to(device), torch.randn(40, 3, 4, device=device, requires_grad=True)

    def run(function):
        torch.manual_seed(3)
        block.zero_grad()
        with torch.autocast("seqwire", torch.bfloat16, autocasts):
            y = function(x)
        held, later = torch.seqwire.memory_allocated(), torch.rand(2, device=device)
        y.square().sum().backward()
        results = y, later, torch.rand(2, device=device), *(p.grad for p in block.parameters())
        return [each.detach().cpu() for each in results], held

    run(block)
    expected, most = run(block)
    found, least = run(lambda x: checkpoint(block, x, use_reentrant=reentrant))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert least < most - 20 * x.numel() * (2 if autocasts else 4)  # A GPU saves 16-bit rows.


def test_ties_and_an_earlier_optimiser_outlive_the_move(device):
    def trained(place):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
        model[2].weight = model[0].weight
        optimizer, x = torch.optim.Adam(model.parameters(), 0.1), torch.randn(5, 4)
        model(x).sum().backward()
        model.to(place)
        assert model[2].weight is model[0].weight
        assert model[0].weight.grad.device == model[0].weight.device == torch.device(place)
        losses = train(model, optimizer, x.to(place))
        assert model.cpu()[2].weight is model[0].weight
        return losses, [*model.parameters()]

    assert_same_results(trained(device), trained("cpu"))


@pytest.mark.parametrize("pins", [False, True])
@pytest.mark.parametrize("workers", [0, 2])
def test_a_data_loader_feeds_the_device(device, workers, pins):
    rows, total = torch.arange(24.0).reshape(12, 2), torch.zeros(2, device=device)
    loader = DataLoader(TensorDataset(rows), 5, shuffle=True, num_workers=workers, pin_memory=pins)
    for _ in range(2):
        for (batch,) in loader:
            assert batch.is_pinned() == pins
            total += batch.to(device, non_blocking=True).sum(0)
    assert total.tolist() == (2 * rows.sum(0)).tolist()


def test_copies_that_need_not_block_have_their_values(device):
    source, there = torch.arange(100_000.0), []
    waits = commands_and_waits(lambda: there.append(source.to(device, non_blocking=True)))[1]
    source.zero_()
    assert waits == 0
    assert torch.equal(there[0].to("cpu", non_blocking=True), torch.arange(100_000.0))
    assert torch.equal(source.copy_(there[0], non_blocking=True), torch.arange(100_000.0))


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("way", ["with", "set_default_device"])
def test_it_can_be_the_default_device(device, way, fused):
    def run():
        model = nn.Sequential(nn.Linear(4, 4), Block().eval())
        x = torch.tensor([[[1.0, 2, 3, 4]]]) + torch.randn(6, 2, 4)
        assert {each.device for each in (x, *model.parameters())} == {device}
        losses = train(model, torch.optim.AdamW(model.parameters(), 0.03, fused=fused), x, 20)
        rows = nn.utils.rnn.pack_padded_sequence(x, [6, 3])
        scores = nn.utils.rnn.pad_packed_sequence(rows)[0].log_softmax(2)
        assert nn.functional.ctc_loss(scores, torch.ones(2, 1).long(), [6, 3], [1, 1]) > 0
        assert torch.seqwire.get_rng_state().is_cpu
        assert losses[-1] < losses[0] / 2

    if way == "with":
        with device:
            run()
    else:
        torch.set_default_device(device)
        try:
            run()
        finally:
            torch.set_default_device(None)
    assert torch.ones(1).is_cpu


def test_it_is_the_accelerator(device, gpu):
    accelerator = torch.accelerator
    assert accelerator.is_available()
    assert accelerator.current_accelerator().type == device.type
    assert (accelerator.device_count(), accelerator.current_device_index()) == (1, 0)
    accelerator.set_device_index(0)
    accelerator.set_stream(accelerator.current_stream())
    accelerator.reset_peak_memory_stats()
    with accelerator.device_index(0):
        held = torch.ones(1000, device=accelerator.current_accelerator())
    accelerator.empty_cache()
    assert commands_and_waits(accelerator.synchronize) == (1, 1)
    assert accelerator.memory_allocated() == accelerator.memory_reserved() == held.nbytes
    free, total = accelerator.get_memory_info()
    assert 0 < free <= total - held.nbytes
    assert torch.seqwire.get_device_name() == gpu.info().device
    with pytest.raises(NotImplementedError, match="peak"):
        accelerator.max_memory_allocated()


def test_hooks_and_functions_compute_on_autograds_thread(device):
    class Clipped(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.square()

        @staticmethod
        def backward(ctx, dy):
            (x,) = ctx.saved_tensors
            return 2 * x * dy / dy.abs().sum().item()

    def run(place):
        torch.manual_seed(0)
        layer, seen = nn.Linear(3, 3).to(place), []
        layer.weight.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
        layer.register_full_backward_hook(lambda _, given, __: seen.append(given[0].cpu()))
        x = torch.randn(4, 3).to(place).requires_grad_()
        results = with_gradients(lambda x: Clipped.apply(layer(x)), (x,), [layer.weight])
        assert len(seen) == 1
        return results, seen

    assert_same_results(run(device), run("cpu"))

    x = torch.ones(1, device=device, requires_grad=True)
    x.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        x.sum().backward()


def test_threads_train_side_by_side(device):
    torch.manual_seed(0)
    models, x, found = [nn.GRU(4, 4).double() for _ in range(3)], torch.randn(5, 2, 4).double(), {}

    def run(model, place):
        model = copy.deepcopy(model).to(place)
        optimizer = torch.optim.SGD(model.parameters(), 0.5)
        return train(lambda x: model(x)[0], optimizer, x.to(place), 10)

    threads = [
        threading.Thread(target=lambda m=m: found.update({m: run(m, device)})) for m in models
    ]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    assert_same_results([found[m] for m in models], [run(m, "cpu") for m in models])


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}], ids=str)
def test_training_on_the_cpu_sends_nothing(device, options):
    torch.manual_seed(0)
    model, losses = Block(), []
    optimizer = torch.optim.AdamW(model.parameters(), 0.03, **options)
    with torch.autocast("seqwire"):
        cost = commands_and_waits(
            lambda: losses.extend(train(model, optimizer, torch.ones(5, 2, 4), 20))
        )
    assert cost == (0, 0)
    assert losses[-1] < losses[0] / 2


def test_the_fallback_warns_once_for_each_kind(device, gpu, monkeypatch):
    monkeypatch.setattr("seqwire.torch._device.missing._warned", set())
    x = torch.tensor([[2.0, 1.0], [1.0, 3.0]], dtype=torch.float64)
    functions = [torch.linalg.cholesky, torch.special.airy_ai] * 2
    with pytest.raises(NotImplementedError, match="special_airy_ai"):
        torch.special.airy_ai(x.to(device))
    seqwire.torch.device(gpu, fallback="cpu")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = [function(x.to(device)) for function in functions]
    assert {each.device for each in found} == {device}
    assert_same_results(found, [function(x) for function in functions])
    assert len(caught) == 2
    assert "cholesky" in str(caught[0].message)
    assert "airy_ai" in str(caught[1].message)


def test_lazy_modules_move_before_they_have_shapes(device):
    def make():
        return nn.Sequential(nn.LazyConv1d(3, 2), nn.LazyBatchNorm1d())

    ours, theirs = make().to(device).double().cpu().to(device), make().double()
    x = torch.randn(2, 4, 5, dtype=torch.float64)
    ours(x.to(device))
    theirs.load_state_dict(ours.state_dict())
    assert_same_results([ours(x.to(device)), ours.state_dict()], [theirs(x), theirs.state_dict()])
