"""The lifetime of the device's memory, and running out of it."""

import pytest
import torch
from torch import nn

import seqwire.torch
from helpers.processes import Server
from helpers.torch_device import assert_same_results

QUOTA = 32 << 20


@pytest.fixture(scope="module")
def small_server(backend):
    options = "--listen", "127.0.0.1:0", "--backend", backend, "--session-memory", "32MiB"
    with Server(*options) as running:
        yield running


@pytest.fixture
def small(small_server):
    with seqwire.connect(small_server.address) as session:
        yield seqwire.torch.device(session)


def test_memory_goes_with_the_last_tensor_that_needs_it(device):
    held = torch.seqwire.memory_allocated
    x = torch.ones(1000, device=device, requires_grad=True)
    loss = x.exp().exp().sum()
    assert held() == 3 * x.nbytes + 4
    loss.backward()
    assert held() == 2 * x.nbytes + 4
    view = x.detach()[:1]
    del x, loss
    assert held() == 4000
    del view
    assert held() == 0


def test_dropped_tensors_make_room_without_a_wait(small):
    x = torch.zeros(QUOTA // 16, device=small)
    for _ in range(20):
        x = x + 1
    assert x[-1].item() == 20


def test_running_out_names_the_operation_and_spoils_only_what_follows(small):
    earlier = torch.arange(4.0, device=small)
    vast = earlier[:1].expand(4096, 1) * earlier[:1].expand(4096)
    skipped = earlier + 1
    with pytest.raises(torch.OutOfMemoryError, match=r"aten\.mul\.Tensor.*needs 64 MiB"):
        earlier.tolist()
    assert earlier.tolist() == [0, 1, 2, 3]
    for each in (vast, skipped):
        with pytest.raises(RuntimeError, match="failed or was skipped"):
            (each + 1).cpu()
    assert (earlier + 1).tolist() == [1, 2, 3, 4]


class Greedy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, size):
        ctx.size = size
        return x.clone()

    @staticmethod
    def backward(ctx, dy):
        return dy * torch.ones(ctx.size, device=dy.device)[0], None


OPTIMISERS = {
    "momentum": lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9),
    "adam": lambda weights: torch.optim.Adam(weights, 0.1),
    "fused": lambda weights: torch.optim.Adam(weights, 0.1, fused=True),
}


@pytest.mark.parametrize("when", ["forward", "backward"])
@pytest.mark.parametrize(
    ("kind", "failing"),
    # The plain Adam counts its steps on the client, so it would count a later one that failed.
    [("momentum", 0), ("adam", 0), ("fused", 0), ("momentum", 2), ("fused", 2)],
)
def test_training_goes_on_after_a_step_has_run_out(small, kind, failing, when):
    def trained(place):
        torch.manual_seed(0)
        rnn, head = nn.LSTM(4, 4).double().to(place), nn.Linear(4, 1).double().to(place)
        weights, x = (
            [*rnn.parameters(), *head.parameters()],
            torch.randn(5, 2, 4).double().to(place),
        )
        optimizer = OPTIMISERS[kind](weights)

        def step(forward=1, backward=1):
            optimizer.zero_grad()
            y = Greedy.apply(rnn(x * torch.ones(forward, device=place)[0])[0], backward)
            loss = head(y).square().sum()
            loss.backward()
            optimizer.step()
            return loss.item()

        for number in range(4):
            if number == failing and place != "cpu":
                with pytest.raises(torch.OutOfMemoryError, match=r"aten\.(ones|fill_)"):
                    step(**{when: QUOTA})
            step()
        return weights

    assert_same_results(trained(small), trained("cpu"))


def test_a_recurrent_pass_that_runs_out_is_named(small):
    module = nn.LSTM(1, 256).to(small)
    with pytest.raises(torch.OutOfMemoryError, match=r"aten\.lstm\.input"):
        module(torch.ones(2000, 8, 1, device=small))[0].sum().item()
    x = torch.ones(3, 1, dtype=torch.float32)
    assert_same_results(module(x.to(small)), module.cpu()(x), tolerance=2e-3)  # TF32, on a GPU.


def test_a_tensor_of_an_earlier_session_is_an_error(device, server):
    old, module = torch.ones(2, 3, device=device), nn.GRU(3, 3).to(device)
    loss = module(old + old)[0].sum()
    with seqwire.connect(server.address) as session:
        seqwire.torch.device(session)
        new = torch.ones(2, 3, device=device)
        uses = old.cpu, lambda: old + new, lambda: old + old, lambda: module(new), loss.backward
        for use in uses:
            with pytest.raises(RuntimeError, match="no longer uses"):
                use()
        assert nn.GRU(3, 3).to(device)(new)[0].isfinite().sum().item() == 6


@pytest.mark.parametrize("function", [nn.functional.elu, nn.functional.glu, nn.functional.mish])
def test_a_fused_chain_keeps_no_operand(device, function):
    function(torch.ones(10, 10, device=device, requires_grad=True)).sum().backward()
    assert torch.seqwire.memory_allocated() == 0


def test_a_skipped_backward_pass_through_packing_can_be_repeated(device):
    x = torch.ones(3, 2, device=device, requires_grad=True)
    loss = nn.utils.rnn.pack_padded_sequence(x, [3, 1]).data.sum()
    x.detach()[torch.tensor([7], device=device)]
    with pytest.raises(RuntimeError, match="index"):
        torch.autograd.grad(loss, x, retain_graph=True)[0].cpu()
    assert torch.autograd.grad(loss, x)[0].tolist() == [[1, 1], [1, 0], [1, 0]]
