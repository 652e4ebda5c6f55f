"""Linear, Embedding and Dropout."""

import contextlib

import numpy as np
import pytest
import torch

import seqwire
from helpers.compare import FLOATS, TOLERANCE, assert_close, refused, rounded
from helpers.processes import Server

# TF32 rounds both factors to 11 bits. In 16 bits the weight is rounded, the product, and its sum
# with the bias.
FAST_TOLERANCE = {
    "float64": TOLERANCE["float64"],
    "float32": 2 * TOLERANCE["float16"],
    "float16": 3 * TOLERANCE["float16"],
    "bfloat16": 3 * TOLERANCE["bfloat16"],
}

# The CPU backend with what cuBLAS asks of its arguments, and its rounding.
HALF_PRODUCTS = """
    from seqwire_server.backends.cpu.backend import CpuBackend as Backend

    def widened(*factors):
        assert all(x.dtype == factors[0].dtype and x.flags.c_contiguous for x in factors)
        return [x.astype("float32") if x.itemsize == 2 else x for x in factors]

    multiply, add = Backend.multiply, Backend.add_outer_products
    Backend.multiply = lambda s, a, b, **k: multiply(s, *widened(a, b), **k).astype(a.dtype)
    Backend.add_outer_products = lambda s, t, a, b, **k: add(s, t, *widened(a, b), **k)
    Backend.half_products = True
"""


@pytest.fixture(scope="module", params=["as it is", "with 16-bit products"])
def multiplier(request, server):
    with contextlib.ExitStack() as stack:
        if request.param != "as it is":
            options = "--listen", "127.0.0.1:0", "--backend", "cpu"
            server = stack.enter_context(Server(*options, prelude=HALF_PRODUCTS))
        yield stack.enter_context(seqwire.connect(server.address))


def check(layer, module, x, dtype, rng, tolerances=TOLERANCE):
    """Two passes, so that the gradients must accumulate, against a PyTorch module in float64."""
    module.double().load_state_dict({k: torch.tensor(v) for k, v in layer.state_dict().items()})
    for _ in range(2):
        given = torch.tensor(x, requires_grad=x.dtype.kind == "f")
        y = module(given)
        dy = rounded(rng.standard_normal(y.shape), dtype)
        y.backward(torch.tensor(dy))
        run = layer.forward(x, training=True)
        dx = run.backward(dy).x
        assert run.y.dtype == dtype
        assert_close(run.y, y.detach().numpy(), tolerances[dtype], "y")
        if given.requires_grad:
            assert_close(dx, given.grad.numpy(), tolerances[dtype], "dx")
        else:
            assert dx is None
    for name, gradient in layer.gradients().items():
        rounds = dtype == "float32" and name == "weight"  # A 16-bit x and dy are exact as factors.
        tolerance = (tolerances if rounds else TOLERANCE)[gradient.dtype]
        assert_close(gradient, getattr(module, name).grad.numpy(), tolerance, name)


@pytest.mark.parametrize(
    ("leading", "bias", "dtype"),
    [
        *[((9, 4), True, dtype) for dtype in FLOATS],
        *[(leading, True, "float32") for leading in [(), (1,), (0,), (2, 0), (700, 3)]],
        ((9, 4), False, "float32"),
    ],
    ids=str,
)
def test_linear(gpu, rng, leading, bias, dtype):
    x = rounded(rng.standard_normal((*leading, 33)), dtype)
    layer = seqwire.Linear(gpu, 33, 17, bias=bias, dtype=dtype)
    check(layer, torch.nn.Linear(33, 17, bias), x, dtype, rng)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("precision", ["fast", "exact"])
@pytest.mark.parametrize(
    ("leading", "bias"), [((9, 4), True), ((5,), False), ((0,), True)], ids=str
)
def test_linear_in_each_precision(multiplier, rng, leading, bias, precision, dtype):
    multiplier.seed(0)
    x = rounded(rng.standard_normal((*leading, 33)), dtype)
    layer = seqwire.Linear(multiplier, 33, 17, bias=bias, dtype=dtype, precision=precision)
    assert layer.parameters()["weight"].dtype == ("float64" if dtype == "float64" else "float32")
    tolerances = FAST_TOLERANCE if precision == "fast" else TOLERANCE
    check(layer, torch.nn.Linear(33, 17, bias), x, dtype, rng, tolerances)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("recorded", [False, True])
def test_a_16_bit_layer_follows_updates_too_small_for_its_type(multiplier, dtype, recorded):
    layer = seqwire.Linear(multiplier, 1, 1, bias=False, dtype=dtype, precision="fast")
    layer.load_state_dict({"weight": [[1.0]]})
    sgd = seqwire.Sgd(layer, lr=2**-13)

    def step():
        layer.forward([[1.0]], training=True).backward([[-1.0]])
        sgd.step()

    if recorded:
        with multiplier.record() as program:
            step()
    for _ in range(64):
        program.run() if recorded else step()
    assert layer.forward([[1.0]]).y.item() == 1 + 2**-7
    layer.parameters()["weight"].set_zero()
    assert layer.forward([[1.0]]).y.item() == 0


@pytest.mark.parametrize("kind", [seqwire.Linear, seqwire.Embedding])
def test_a_checkpoint_loads_into_a_layer_of_either_precision(gpu, kind, tmp_path):
    exact, fast = kind(gpu, 3, 4), kind(gpu, 3, 4, dtype="float16", precision="fast")
    assert repr(fast).endswith("dtype='float16', precision='fast')")
    for saved, loaded in (exact, fast), (fast, kind(gpu, 3, 4)):
        seqwire.save(tmp_path / "layer", layer=saved)
        seqwire.load(tmp_path / "layer", layer=loaded)
        np.testing.assert_equal(loaded.state_dict(), exact.state_dict())
    with refused("precision"):
        kind(gpu, 3, 4, precision="tf32")


def test_an_embedding_is_the_same_in_either_precision(gpu, rng):
    layer = seqwire.Embedding(gpu, 11, 37, dtype="bfloat16", precision="fast")
    check(layer, torch.nn.Embedding(11, 37), rng.integers(0, 11, (9, 4)), "bfloat16", rng)


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (1, 5), (5, 1)])
def test_linear_with_a_single_feature(gpu, rng, inputs, outputs):
    layer = seqwire.Linear(gpu, inputs, outputs, dtype="float64")
    check(layer, torch.nn.Linear(inputs, outputs), rng.standard_normal((4, inputs)), "float64", rng)


@pytest.mark.parametrize(
    ("shape", "padding_idx", "dtype"),
    [
        *[((9, 4), None, dtype) for dtype in FLOATS],
        *[(shape, None, "float32") for shape in [(), (0,), (3000,)]],
        *[((9, 4), padding_idx, "float32") for padding_idx in [0, -2]],
    ],
    ids=str,
)
def test_embedding(gpu, rng, shape, padding_idx, dtype):
    layer = seqwire.Embedding(gpu, 11, 37, padding_idx=padding_idx, dtype=dtype)
    x = np.asarray(rng.integers(0, 11, shape))
    check(layer, torch.nn.Embedding(11, 37, padding_idx), x, dtype, rng)


def test_the_padding_row_starts_as_zeros_and_learns_nothing(gpu):
    layer = seqwire.Embedding(gpu, 3, 4, padding_idx=1)
    run = layer.forward(gpu.tensor([1, 1], "int32"), training=True)
    run.backward(np.ones((2, 4)))
    assert not run.y.numpy().any()
    assert not layer.gradients()["weight"].numpy().any()


def test_embedding_gradients_repeat_exactly(gpu, rng):
    layer = seqwire.Embedding(gpu, 3, 40)
    run, found = layer.forward(rng.integers(0, 3, 2000), training=True), set()
    dy = gpu.tensor(rng.standard_normal(run.y.shape), "float32")
    for _ in range(10):
        layer.zero_grad()
        run.backward(dy, retain=True)
        found.add(layer.gradients()["weight"].numpy().tobytes())
    assert len(found) == 1


def test_initial_parameters_follow_the_seed_and_pytorchs_distributions(gpu):
    def draw(seed):
        gpu.seed(seed)
        layers = seqwire.Linear(gpu, 100, 100), seqwire.Embedding(gpu, 100, 100)
        return [layer.state_dict()["weight"] for layer in layers]

    uniform, normal = draw(1)
    np.testing.assert_array_equal(draw(1), [uniform, normal])
    assert not np.array_equal(draw(2)[0], uniform)
    assert -0.1 <= uniform.min() < -0.099 < 0.099 < uniform.max() <= 0.1
    assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=0.05)  # Five sigma.


@pytest.mark.parametrize("written", ["x", "weight"])
def test_linear_refuses_a_stale_pass(gpu, written):
    layer, x = seqwire.Linear(gpu, 3, 2), gpu.zeros((4, 3))
    run = layer.forward(x, training=True)
    (layer.parameters() | {"x": x})[written][0] = 1
    with refused(written, "FAILED_PRECONDITION"):
        run.backward(np.ones((4, 2))).x.numpy()


@pytest.mark.parametrize("dtype", FLOATS)
def test_dropout_masks_the_gradient_as_it_masked_the_input(gpu, rng, dtype):
    x, dy = rounded(rng.uniform(1, 2, (2, 201, 199)), dtype)
    run = seqwire.Dropout(gpu, 0.3).forward(gpu.tensor(x, dtype), training=True)
    kept = run.y.numpy() != 0
    assert kept.mean() == pytest.approx(0.7, abs=0.012)  # Five sigma.
    assert_close(run.y, x * kept / 0.7, TOLERANCE[dtype])
    assert_close(run.backward(dy).x, dy * kept / 0.7, TOLERANCE[dtype])


@pytest.mark.parametrize(
    ("p", "training", "expected"),
    [(0, True, [1, np.inf]), (1, True, [0, 0]), (1, False, [1, np.inf]), (0.5, True, [])],
)
def test_dropout_at_its_limits(gpu, p, training, expected):
    x = gpu.tensor([1, np.inf][: len(expected)], "float32")
    y = seqwire.Dropout(gpu, p).forward(x, training=training).y
    x[...] = 7
    assert y.numpy().tolist() == expected


def test_dropout_masks_follow_the_seed_whatever_other_sessions_do(gpu, server):
    layer = seqwire.Dropout(gpu)

    def mask():
        return layer.forward(np.ones(256), training=True).y.numpy().tobytes()

    gpu.seed(1)
    first, second = mask(), mask()
    gpu.seed(1)
    with seqwire.connect(server.address) as other:
        other.seed(2)
        seqwire.Dropout(other).forward(np.ones(256), training=True).y.numpy()
    assert mask() == first != second == mask()


def test_every_backend_draws_the_same_mask(gpu):
    def splitmix64(state, index):
        bits = (state + index * 0x9E3779B97F4A7C15) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        return bits ^ bits >> 31

    gpu.seed(5)  # The session's first number is for the parameters, its second for dropout.
    key = splitmix64(splitmix64(5, 2), 1)
    y = seqwire.Dropout(gpu, 0.25).forward(np.ones(1001, np.float32), training=True).y.numpy()
    assert (y != 0).tolist() == [splitmix64(key, index) >= 2**62 for index in range(1001)]
