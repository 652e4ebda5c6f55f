"""The distributions of the device's random numbers, and their seeding."""

import math

import pytest
import torch
from torch import distributions

COUNT = 20_000
# The largest gap between a true and a sampled distribution function, in 999 of 1000 samples.
GAP = 1.95 / math.sqrt(COUNT)


@pytest.fixture(autouse=True)
def seeded(device):
    torch.manual_seed(0)


CONTINUOUS = {
    "rand": (lambda x: torch.rand(x.shape, device=x.device), distributions.Uniform(0, 1)),
    "uniform_": (lambda x: x.uniform_(-3, 5), distributions.Uniform(-3, 5)),
    "randn_like": (torch.randn_like, distributions.Normal(0, 1)),
    "normal_": (lambda x: x.normal_(2, 3), distributions.Normal(2, 3)),
    "normal": (lambda x: torch.normal(x + 2, x + 3), distributions.Normal(2, 3)),
    "exponential_": (lambda x: x.exponential_(4), distributions.Exponential(4)),
    "log_normal_": (lambda x: x.log_normal_(1, 0.5), distributions.LogNormal(1, 0.5)),
    "cauchy_": (lambda x: x.cauchy_(1, 2), distributions.Cauchy(1, 2)),
    "rrelu": (lambda x: torch.rrelu(x - 1, 1, 2, True), distributions.Uniform(-2, -1)),
    "a wide randint": (
        lambda x: torch.randint(-(2**62), 2**63 - 1, x.shape, device=x.device) / 2**62,
        distributions.Uniform(-1, 2),
    ),
    "random_": (lambda x: x.long().random_() / 2**63, distributions.Uniform(0, 1)),
}


@pytest.mark.parametrize(("draw", "law"), CONTINUOUS.values(), ids=CONTINUOUS)
def test_continuous_distributions(device, draw, law):
    shares = law.cdf(draw(torch.zeros(COUNT, device=device)).cpu().sort().values)
    assert (shares - torch.linspace(0, 1, COUNT)).abs().max() < GAP


def weights(x):
    return x.new_tensor([0, 2, 0, 5, 3, 0])


DISCRETE = {
    "bernoulli_": (lambda x: x.bool().bernoulli_(0.2), [0.8, 0.2]),
    "bernoulli": (lambda x: (x + 0.7).bernoulli(), [0.3, 0.7]),
    "randint_like": (lambda x: torch.randint_like(x, 1, 5), [0, 0.25, 0.25, 0.25, 0.25]),
    "low bits": (lambda x: x.long().random_(2**60 + 12345) % 3, [1 / 3] * 3),
    "geometric_": (lambda x: x.geometric_(0.5).clamp(max=3), [0, 0.5, 0.25, 0.25]),
    "with replacement": (lambda x: weights(x).multinomial(COUNT, True), [0, 0.2, 0, 0.5, 0.3]),
    "in rows": (
        lambda x: weights(x).expand(COUNT // 4, 6).multinomial(4, True),
        [0, 0.2, 0, 0.5, 0.3],
    ),
    "one each": (lambda x: weights(x).expand(COUNT, 6).multinomial(1), [0, 0.2, 0, 0.5, 0.3]),
    "the second without replacement": (
        lambda x: x.new_tensor([2, 1, 1]).expand(COUNT, 3).multinomial(2)[:, 1],
        [1 / 3] * 3,
    ),
}


@pytest.mark.parametrize(("draw", "shares"), DISCRETE.values(), ids=DISCRETE)
def test_discrete_distributions(device, draw, shares):
    counts = draw(torch.zeros(COUNT, device=device)).cpu().long().flatten().bincount()
    assert (counts > 0).tolist() == [share > 0 for share in shares]
    assert (counts / COUNT).tolist() == pytest.approx(shares, abs=GAP)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_rounding_stays_in_the_range(device, dtype):
    x = torch.empty(COUNT, dtype=dtype, device=device)
    assert x.uniform_().max().item() < 1
    assert x.uniform_(3, 4).max().item() < 4
    assert -4099 <= x.random_(-4099, 4096).min().item() <= x.max().item() < 4096
    assert x.exponential_(1e6).min().item() > 0


def test_a_permutation(device):
    order = torch.randperm(COUNT, device=device).cpu()
    assert order.sort().values.equal(torch.arange(COUNT))
    assert (order.diff() > 0).float().mean() == pytest.approx(0.5, abs=GAP)


def test_dropout_is_fused_and_its_gradient_follows_its_mask(device):
    x = torch.ones(100, COUNT // 100, device=device, requires_grad=True)
    y = torch.nn.Dropout(0.2)(x.T)
    assert y.grad_fn.name() == "NativeDropoutBackward0"
    assert y.stride() == x.T.stride()
    assert y.unique().tolist() == [0, 1.25]
    assert (y == 0).float().mean().item() == pytest.approx(0.2, abs=GAP)
    y.backward(dy := torch.randn_like(y))
    assert x.grad.T.equal(dy * y)


def draws(device, **options):
    x = torch.ones(50, device=device)
    return [
        torch.rand(50, device=device, **options).tolist(),
        torch.randn(50, device=device, **options).tolist(),
        torch.randint(99, [50], device=device, **options).tolist(),
        torch.randperm(50, device=device, **options).tolist(),
        x.multinomial(20, **options).tolist(),
        x.clone().bernoulli_(0.5, **options).tolist(),
        *([] if options else [torch.dropout(x, 0.5, True).tolist()]),
    ]


@pytest.mark.parametrize("has_generator", [False, True])
def test_a_seed_repeats_a_run_and_no_draw_repeats_within_it(device, has_generator):
    options = {"generator": torch.Generator()} if has_generator else {}
    seed = options.get("generator", torch).manual_seed
    seed(1)
    first, second = draws(device, **options), draws(device, **options)
    assert all(map(list.__ne__, first, second))
    seed(1)
    assert [draws(device, **options), draws(device, **options)] == [first, second]
    seed(2)
    assert all(map(list.__ne__, first, draws(device, **options)))


def test_a_generator_on_the_cpu_leaves_the_devices_state_alone(device):
    before = torch.seqwire.get_rng_state()
    draws(device, generator=torch.Generator())
    assert torch.seqwire.get_rng_state().equal(before)
