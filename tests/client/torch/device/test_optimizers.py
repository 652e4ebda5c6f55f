"""torch.optim, gradient clipping and the operations on lists, against the CPU."""

import inspect

import pytest
import torch
from torch import nn, optim

from helpers.torch_device import assert_like_the_cpu, assert_same_results, commands_and_waits, moved
from seqwire.torch._device import caching
from seqwire.torch._device.listing import listed

SHAPES = [(3, 4), (), (5,), (2, 3, 2)]
DENSE = [
    each
    for each in vars(optim).values()
    if isinstance(each, type) and each not in (optim.Optimizer, optim.SparseAdam)
]
SETTINGS = [
    *((kind, {}) for kind in DENSE),
    *((kind, {"weight_decay": 0.1, "maximize": True}) for kind in (optim.Adam, optim.Adagrad)),
    (optim.AdamW, {"amsgrad": True, "betas": (0.5, 0.6), "eps": 0.1}),
    (optim.Adagrad, {"lr_decay": 0.3}),
    (optim.RMSprop, {"momentum": 0.9, "centered": True}),
    (optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    (optim.SGD, {"momentum": 0.8, "dampening": 0.3, "maximize": True}),
]
FORMS = {
    "default": {},
    "foreach": {"foreach": True},
    "loop": {"foreach": False},
    "fused": {"fused": True},
}
CASES = [
    pytest.param(kind, settings | form, id=" ".join([kind.__name__, *settings, name]))
    for kind, settings in SETTINGS
    for name, form in FORMS.items()
    if form.keys() <= inspect.signature(kind).parameters.keys()
]


def tensors(seed=0, shapes=SHAPES, dtype=torch.float64):
    random = torch.Generator().manual_seed(seed)
    return [(0.1 + 0.8 * torch.rand(shape, generator=random)).to(dtype) for shape in shapes]


def trained(device, kind, options, dtype=torch.float64):
    shapes = [(3, 4), (5, 2)] if kind is optim.Muon else SHAPES
    weights = [nn.Parameter(x.to(device)) for x in tensors(0, shapes, dtype)]
    goals = [x.to(device) for x in tensors(1, shapes, dtype)]
    optimizer = kind(weights, **{"lr": 0.05} | options)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, 9)

    def closure():
        optimizer.zero_grad()
        loss = sum((x - goal).cosh().sum() for x, goal in zip(weights, goals, strict=True))
        loss.backward()
        return loss

    for _ in range(1 if kind is optim.LBFGS else 7):
        optimizer.step(closure)
        schedule.step()
    return weights


@pytest.mark.parametrize(("kind", "options"), CASES)
def test_optimisers(device, kind, options):
    # These compute in bfloat16, or keep numbers in float32, whatever the weights' type.
    tolerance = {optim.Muon: 3e-2, optim.NAdam: 1e-6, optim.ASGD: 1e-6}.get(kind)
    found, expected = (trained(place, kind, options) for place in (device, "cpu"))
    assert_same_results(found, expected, tolerance=tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("form", ["foreach", "fused"])
def test_adamw_in_narrower_types(device, form, dtype):
    found, expected = (
        trained(place, optim.AdamW, {form: True}, dtype) for place in (device, "cpu")
    )
    assert_same_results(found, expected)


@pytest.mark.parametrize("form", ["capturable", "fused"])
def test_the_rate_may_be_on_the_device(device, form):
    options = {form: True, "lr": torch.tensor(0.05, device=device)}
    found = trained(device, optim.Adam, options, torch.float32)
    assert_same_results(found, trained("cpu", optim.Adam, {}, torch.float32))


@pytest.mark.parametrize("options", [{}, {"fused": True}], ids=["default", "fused"])
def test_a_step_takes_few_calls_no_wait_and_no_new_trace(device, gpu, options):
    def cost(count):
        weights = [nn.Parameter(torch.ones(n + 1, device=device)) for n in range(count)]
        optimizer = optim.AdamW(weights, **options)
        schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 20)  # It changes a beta too.
        for each in weights:
            each.grad = torch.ones_like(each)

        def step():
            nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            schedule.step()

        step()
        # Traces tell handles apart by their length, which is now the same for long.
        while next(gpu._link.handle_numbers) < 2**14:
            pass
        step()
        traces, costs = {*caching._CACHE.recent}, {commands_and_waits(step) for _ in range(5)}
        assert caching._CACHE.recent.keys() == traces
        return costs

    [(commands, waits)] = cost(3) | cost(40)
    assert commands < 50
    assert waits == 0


@pytest.mark.parametrize("order", [2, 1, 3, float("inf")])
def test_clipping(device, order):
    def clipped(*gradients):
        weights = [nn.Parameter(torch.empty_like(each)) for each in gradients]
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient - 0.5
        norm = nn.utils.clip_grad_norm_(weights, 0.3, order)
        scaled = [each.grad.clone() for each in weights]
        nn.utils.clip_grad_value_(weights, 0.03)
        return norm, scaled, [each.grad for each in weights]

    assert_like_the_cpu(device, clipped, *tensors(dtype=torch.float32))


LISTED = sorted((each for each in listed() if each.__name__.startswith("_foreach_")), key=str)
MIXTURES = {
    "float64": [torch.float64] * 4,
    "float16": [torch.float16] * 4,
    "mixed": [torch.float32, torch.float64] * 2,
}


@pytest.mark.parametrize("operation", LISTED, ids=str)
def test_operations_on_lists(device, operation):
    def argument(number, schema, mixture):
        if (kind := str(schema.type)) == "List[Tensor]":
            pairs = zip(tensors(number), MIXTURES[mixture], strict=True)
            return [x.to(dtype).t() if x.dim() == 2 else x.to(dtype) for x, dtype in pairs]
        if schema.name == "scalars":
            numbers = [0.5, 2, -1.5, 3]
            return torch.tensor(numbers) if kind == "Tensor" else numbers
        return {"number": 1.5, "Tensor": torch.tensor(0.75), "List[number]": [0.5, 2, 1, 3]}.get(
            kind
        )

    def run(place, mixture):
        given = {
            each.name: argument(n, each, mixture)
            for n, each in enumerate(operation._schema.arguments)
        }
        given = {
            name: value if name == "scalars" else moved(value, place)
            for name, value in given.items()
            if value is not None
        }
        return operation(**given), given["self"]

    for mixture in [*MIXTURES] * 2:
        assert_same_results(run(device, mixture), run("cpu", mixture))


def test_lists_of_integers_and_gradients(device):
    assert_like_the_cpu(device, torch._foreach_div, [torch.arange(4), torch.tensor(3)], 2)
    factors = [[x.requires_grad_() for x in tensors(seed)] for seed in range(2)]
    assert_like_the_cpu(
        device, lambda a, b: torch._foreach_norm(torch._foreach_mul(a, b)), *factors
    )
    with pytest.raises(RuntimeError, match="same number of tensors"):
        torch._foreach_add(moved(factors[0], device), moved(factors[1][1:], device))


def test_each_result_is_a_tensor_of_its_own(device):
    first, second, third = torch._foreach_neg([torch.ones(2, device=device)] * 3)
    first.mul_(5)
    assert (second._version, second._base) == (0, None)
    del first
    second.requires_grad_().square().sum().backward()
    assert (second.tolist(), second.grad.tolist(), third.tolist()) == ([-1, -1], [-2, -2], [-1, -1])


def test_a_step_before_the_backward_pass_is_noticed(device):
    weight = nn.Parameter(torch.ones(2, device=device))
    weight.grad, loss = torch.ones_like(weight), weight.square().sum()
    torch.optim.SGD([weight], 0.1, foreach=True).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():  # These have no versions.
        torch._foreach_mul_([torch.ones(2, device=device)], 2)
