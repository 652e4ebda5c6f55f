"""`linear` is taken whole, unless PyTorch must see its parts."""

import contextlib

import pytest
import torch
from torch.nn.functional import linear
from torch.utils.flop_counter import FlopCounterMode

from helpers.torch_device import (
    assert_like_the_cpu,
    assert_same_results,
    commands_and_waits,
    moved,
    with_gradients,
)


def operands(*shapes, tracked=(True, True, True)):
    random = torch.Generator().manual_seed(0)
    pairs = zip(shapes or [(2, 3, 5), (4, 5), (4,)], tracked, strict=False)
    return [torch.randn(shape, generator=random).requires_grad_(own) for shape, own in pairs]


@pytest.mark.parametrize("tracked", [(True, False, False), (False, True, True), (False,) * 3])
def test_any_operands_may_be_frozen(device, tracked):
    assert_like_the_cpu(device, linear, *operands(tracked=tracked))


@pytest.mark.parametrize(
    "shapes",
    [
        [(5,), (4, 5)],
        [(3, 5), (4, 5), (3, 4)],
        [(3, 5), (4, 5), ()],
        [(3, 5), (5,)],
        [(0, 5), (4, 5), (4,)],
        [(3, 0), (4, 0), (4,)],
    ],
    ids=str,
)
def test_unusual_shapes(device, shapes):
    assert_like_the_cpu(device, linear, *operands(*shapes))


def test_what_the_backward_pass_does_not_need_may_be_written_to(device):
    def function(x, weight, bias):
        y = linear(x := x + 1, weight, bias)
        return y.relu_(), x.mul_(2)

    assert_like_the_cpu(device, function, *operands(tracked=(True, False, True)))


@pytest.mark.parametrize("narrows", [False, True])
def test_second_derivatives(device, narrows):
    def penalty(*given):
        with torch.autocast(given[0].device.type, torch.bfloat16, enabled=narrows):
            total = linear(*given).float().sin().sum()
        return sum(x.square().sum() for x in torch.autograd.grad(total, given, create_graph=True))

    assert_like_the_cpu(device, penalty, *operands(), tolerance=3e-2 if narrows else None)


def test_function_transforms(device):
    def derivatives(x, weight, bias):
        tangent = torch.func.jvp(lambda x: linear(x, weight, bias), (x,), (x,))
        return tangent, torch.func.vmap(torch.func.grad(lambda x: linear(x, weight).sum()))(x)

    assert_like_the_cpu(device, derivatives, *operands(tracked=[False] * 3))


def test_a_dispatch_mode_sees_the_product(device):
    given = moved(operands(), device)
    with FlopCounterMode(display=False) as counter:
        linear(*given)
    assert counter.get_total_flops() == 2 * 6 * 5 * 4


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_under_autocast_it_is_one_command(device, mode):
    given = moved(operands(), device)
    with mode(), torch.autocast(device.type, torch.bfloat16):
        found = with_gradients(linear, given)
        assert commands_and_waits(linear, *given) == (1, 0)
    given = operands()
    with mode(), torch.autocast("cpu", torch.bfloat16):
        assert_same_results(found, with_gradients(linear, given), tolerance=3e-2)


def test_mixed_types_are_refused_without_autocast(device):
    x, weight, _ = moved(operands(), device)
    with pytest.raises(RuntimeError, match="same dtype"):
        linear(x.half(), weight)


def test_under_autocast_x_may_be_written_to_afterwards(device):
    def residual(x, weight):
        x = 2 * x
        with torch.autocast(x.device.type, torch.bfloat16):
            x += linear(x, weight)
        return x

    assert_like_the_cpu(device, residual, *operands((3, 5), (5, 5)), tolerance=3e-2)


def test_batched_gradients(device):
    def jacobian(*given):
        return torch.autograd.functional.jacobian(linear, given, vectorize=True)

    assert_like_the_cpu(device, jacobian, *operands())
