"""Autocast and GradScaler. The expected types are those that PyTorch documents for CUDA."""

import copy

import pytest
import torch
from torch import nn, optim
from torch.nn import functional

from helpers.torch_device import assert_same_results, commands_and_waits

NARROW = [torch.float16, torch.bfloat16]


def test_the_operations_are_those_of_cuda(device):
    theirs, ours = (
        {*torch._C._dispatch_get_registrations_for_dispatch_key(f"Autocast{key}")}
        for key in ("CUDA", "PrivateUse1")
    )
    lacking = [name for name in theirs - ours if name.startswith("aten::")]
    assert all(
        any(word in name.lower() for word in ("cudnn", "miopen", "name")) for name in lacking
    )
    assert {name.split(".")[1] for name in ours - theirs} == {"input", "data"}


@pytest.mark.parametrize("dtype", NARROW)
def test_types(device, dtype):
    wide = torch.ones(2, 2, device=device)
    narrow, double, whole = wide.to(dtype), wide.double(), wide.long()
    with torch.autocast("seqwire", dtype):
        results = {
            dtype: [
                wide @ narrow,
                functional.linear(wide, wide, wide[0]),
                torch.einsum("ab,bc", wide, wide),
                narrow + narrow,
                narrow.sum(dtype=dtype),
                narrow.softmax(0, dtype),
                torch.addcmul(narrow, narrow, narrow),
            ],
            torch.float32: [
                narrow.exp(),
                narrow**2,
                narrow.sum(),
                narrow.sum(0),
                narrow.log_softmax(1),
                torch.dot(narrow[0], wide[0]),
                wide.cpu() @ wide.cpu(),
            ],
            torch.float64: [double @ double, double.sum()],
            torch.int64: [whole.sum()],
        }
        with torch.autocast("seqwire", enabled=False):
            results[torch.float32].append(wide @ wide)
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            functional.binary_cross_entropy(wide, wide)
    for expected, found in results.items():
        assert [each.dtype for each in found] == [expected] * len(found)


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.LSTMCell, nn.GRUCell, nn.Linear])
def test_modules_are_narrow_and_their_gradients_wide(device, kind, dtype):
    torch.manual_seed(0)
    module, x = kind(8, 8), torch.randn(5, 8)
    ours = copy.deepcopy(module).to(device)
    with torch.autocast("seqwire", dtype):
        found, expected = ours(x.to(device))[0], module(x)[0]
    for each in (found, expected):
        each.float().square().sum().backward()
    assert_same_results(found, expected.to(dtype))
    gradients = ([each.grad for each in m.parameters()] for m in (ours, module))
    assert_same_results(*gradients, tolerance=4 * torch.finfo(dtype).eps)


def test_a_weight_is_cast_once_in_each_region(device):
    weight, x = (
        nn.Parameter(torch.ones(2, 2, device=device)),
        torch.ones(2, 2, device=device).half(),
    )
    with torch.autocast("seqwire", torch.float16):
        with torch.no_grad():
            x @ weight
        assert [commands_and_waits(torch.mm, x, weight)[0] for _ in range(2)] == [2, 1]
        assert (x @ weight).requires_grad
    weight.data.mul_(3)
    with torch.autocast("seqwire", torch.float16):
        assert (x @ weight)[0, 0].item() == 6


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("unscales", [False, True])
@pytest.mark.parametrize(
    ("kind", "options"),
    [(optim.AdamW, {"amsgrad": True}), (optim.SGD, {"momentum": 0.9}), (optim.Adagrad, {})],
)
def test_the_scaler_skips_overflows_as_on_the_cpu(device, kind, options, unscales, fused):
    def trained(place, fused):
        weights = [nn.Parameter(torch.linspace(1, 2, size).to(place)) for size in (3, 5)]
        optimizer = kind(weights, 0.1, fused=fused, **options)
        scaler, scales = torch.amp.GradScaler(place, 1024.0, growth_interval=2), []
        skips_by_itself = fused and (kind is not torch.optim.Adagrad or torch.__version__ >= "2.13")

        def step(factor):
            optimizer.zero_grad()
            scaler.scale(weights[0].square().sum() + factor * weights[1].square().sum()).backward()
            if unscales:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()

        for factor in (1.0, torch.inf, 1.0, 1.0, torch.nan, 1.0, 1.0, 1.0):
            assert commands_and_waits(step, factor)[1] == 0 or not skips_by_itself
            scales.append(scaler.get_scale())
        return weights, scales

    assert_same_results(trained("seqwire", fused), trained("cpu", False))
