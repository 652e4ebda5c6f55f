"""What PyTorch's samples leave out of convolution, pooling, normalisation and the losses."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from helpers.torch_device import assert_like_the_cpu, assert_same_results, with_gradients
from seqwire.torch._device.calls import ops


def twins(module, device):
    return module, copy.deepcopy(module).to(device)


def step(module, x):
    x = x.detach().to(next(module.parameters(), x).device).requires_grad_()
    return with_gradients(module, [x], [*module.parameters()]), [*module.buffers()]


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv2d(4, 6, 3, groups=2),
        lambda: nn.ConvTranspose2d(4, 6, 3, 2),
        lambda: nn.BatchNorm2d(4),
        lambda: nn.MaxPool2d(2),
        lambda: nn.AvgPool2d(3, 1),
        lambda: nn.AdaptiveAvgPool2d(4),
        lambda: nn.Upsample(scale_factor=2, mode="bilinear"),
    ],
    ids=lambda make: type(make()).__name__,
)
def test_channels_stay_last(device, make):
    x = torch.randn(2, 4, 5, 7).to(memory_format=torch.channels_last).requires_grad_()
    theirs, ours = twins(make(), device)
    found = with_gradients(ours, [x.detach().to(device).requires_grad_()])
    assert_same_results(found, with_gradients(theirs, [x]))
    y = ours(x := x.detach().to(device).requires_grad_())
    for each in (y, *torch.autograd.grad(y, x, y)):
        assert each.is_contiguous(memory_format=torch.channels_last)


def test_convolution_follows_the_tf32_flag(device, monkeypatch):
    precisions, entry = [], ops.convolution
    monkeypatch.setattr(ops, "convolution", lambda *x: precisions.append(x[-1]) or entry(*x))
    x = torch.ones(1, 1, 3, device=device)
    for is_allowed in (True, False, False):  # The last one comes from the cache.
        with torch.backends.cudnn.flags(allow_tf32=is_allowed):
            assert functional.conv1d(x, x).item() == 3
    assert precisions == ["fast", "exact"]


def test_a_transposed_convolution_may_add_more_than_its_padding(device):
    x, weight = (torch.randn(size, requires_grad=True) for size in [(2, 3, 4, 5), (3, 2, 2, 3)])
    given = x, weight, None, (1, 3), (0, 1), (2, 2), 1, (3, 1)
    assert_like_the_cpu(device, functional.conv_transpose2d, *given)


@pytest.mark.parametrize("momentum", [0.3, None])
def test_running_statistics_follow_every_step(device, momentum):
    theirs, ours = twins(nn.BatchNorm1d(3, momentum=momentum), device)
    for is_training in (True, True, True, False):
        x = torch.randn(4, 3, 5) + 2
        assert_same_results(step(ours.train(is_training), x), step(theirs.train(is_training), x))


@pytest.mark.parametrize(
    "module",
    [nn.BatchNorm1d(4), nn.LayerNorm(6), nn.GroupNorm(2, 4)],
    ids=lambda m: type(m).__name__,
)
def test_16_bit_inputs_take_float32_weights(device, module):
    theirs, ours = twins(copy.deepcopy(module), device)
    x = torch.randn(3, 4, 6).bfloat16()
    y, expected = ours(x.to(device)), theirs(x.float())
    y.backward(x.to(device))
    expected.backward(x.float())
    found, exact = ([m.weight.grad, m.bias.grad, *m.buffers()] for m in (ours, theirs))
    assert_same_results([y, found], [expected.bfloat16(), exact])


@pytest.mark.parametrize("dim", [0, 2])
def test_weight_norm(device, dim):
    v = torch.randn(4, 3, 5, requires_grad=True)
    g = torch.randn_like(torch.norm_except_dim(v, 2, dim), requires_grad=True)
    assert_like_the_cpu(device, torch._weight_norm, v, g, dim)


def test_a_bad_class_raises_and_the_device_goes_on(device):
    x = torch.zeros(2, 4, device=device)
    with pytest.raises(RuntimeError, match=r"nll_loss_forward.*target\[1\] is 4"):
        functional.cross_entropy(x, torch.tensor([0, 4], device=device)).item()
    assert x.sum().item() == 0


def test_binary_cross_entropy_refuses_logits(device):
    x = torch.tensor([0.5, 2], device=device)
    with pytest.raises(RuntimeError, match=r"binary_cross_entropy.*is false"):
        functional.binary_cross_entropy(x, torch.ones_like(x)).item()


def image_model():
    block = [nn.Conv2d(1, 8, (5, 3), (2, 1), 1), nn.BatchNorm2d(8), nn.SiLU(), nn.AvgPool2d(2)]
    rest = [nn.Conv2d(8, 8, 3, groups=8), nn.GroupNorm(2, 8), nn.Upsample(9, mode="bilinear")]
    return nn.Sequential(*block, *rest, nn.Linear(9, 5), nn.LogSoftmax(1)), (4, 1, 40, 30)


def sequence_model():
    layer = nn.TransformerEncoderLayer(32, 4, 64, 0, "gelu", batch_first=True)
    front = nn.utils.parametrizations.weight_norm(nn.Conv1d(6, 24, 5, padding=2, groups=2), dim=2)
    return nn.Sequential(front, layer, nn.RMSNorm(32)), (4, 6, 32)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("make", [image_model, sequence_model])
def test_a_model_is_about_as_accurate_as_on_the_cpu(device, make, dtype):
    torch.manual_seed(0)
    model, shape = make()
    model, x = model.to(dtype), torch.randn(shape).to(dtype)

    def flat(device, dtype):
        (y, gradients), _ = step(copy.deepcopy(model).to(device, dtype), x.to(dtype))
        return y.cpu().double(), torch.cat([each.cpu().double().flatten() for each in gradients])

    results = flat(device, dtype), flat("cpu", dtype), flat("cpu", torch.float64)
    for ours, theirs, exact in zip(*results, strict=True):
        assert (ours - exact).norm() <= 2 * (theirs - exact).norm()


def test_a_gradient_has_a_gradient(device):
    layers = (
        nn.Conv2d(2, 4, 3, 2),
        nn.BatchNorm2d(4),
        nn.Tanh(),
        nn.GroupNorm(2, 4),
        nn.MaxPool2d(2),
    )
    model, found = nn.Sequential(*layers, nn.LayerNorm(3), nn.Softmax(1)).double(), []
    given = torch.randn(3, 2, 13, 13).double()
    for own, x in zip(twins(model, device), (given, given.to(device)), strict=True):
        [slope] = torch.autograd.grad(own(x.requires_grad_()).square().sum(), x, create_graph=True)
        found.append(torch.autograd.grad(slope.square().sum(), [x, own[0].weight, own[1].weight]))
    assert_same_results(*found[::-1])
