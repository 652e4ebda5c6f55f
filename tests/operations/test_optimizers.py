"""Adam and SGD against PyTorch in float64, alone and at the end of a whole training step."""

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import seqwire
from helpers.compare import TOLERANCE, assert_close, assert_same, refused

SHAPES = [(17, 33), (), (0, 3), (70_001,)]


def follow(rng, optimizer, pairs, reference_class, steps=5, **options):
    """Step both optimisers with the same gradients, at a falling learning rate."""
    values = [torch.tensor(value.numpy(), dtype=torch.float64) for value, _ in pairs]
    reference = reference_class(values, **options)
    for _ in range(steps):
        for value, (_, gradient) in zip(values, pairs, strict=True):
            drawn = rng.standard_normal(value.shape, np.float32)
            value.grad = torch.tensor(drawn, dtype=torch.float64)
            gradient.copy_from(drawn)
        norm = torch.nn.utils.clip_grad_norm_(values, optimizer.max_grad_norm or np.inf)
        reference.param_groups[0]["lr"] = optimizer.lr = 0.8 * optimizer.lr
        reference.step()
        tolerance = max(TOLERANCE[value.dtype] for value, _ in pairs)
        assert optimizer.step().item() == pytest.approx(norm.item(), rel=tolerance)
    for expected, (value, gradient) in zip(values, pairs, strict=True):
        assert_close(value, expected.numpy(), tolerance)
        assert not gradient.numpy().any()


def new_pairs(gpu, rng, dtypes):
    return [
        (gpu.tensor(rng.uniform(1, 2, shape), dtype), gpu.zeros(shape, dtype))
        for shape, dtype in zip(SHAPES, dtypes, strict=True)
    ]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("name", "options", "ours"),
    [
        ("Adam", {}, {}),
        ("Adam", {"betas": (0.5, 0.7), "eps": 0.1}, {}),
        ("Adam", {"betas": (0.0, 0.0)}, {}),
        ("Adam", {"weight_decay": 0.01}, {"max_grad_norm": 5.0}),
        ("AdamW", {"weight_decay": 0.3}, {"decoupled": True}),
        ("SGD", {}, {}),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.3}, {}),
        ("SGD", {"momentum": 0.9}, {"max_grad_norm": 50.0}),
        ("SGD", {}, {"max_grad_norm": 1e6}),
    ],
    ids=str,
)
def test_steps_follow_pytorch(gpu, rng, name, options, ours, dtype):
    pairs = new_pairs(gpu, rng, [dtype] * 4)
    optimizer = (seqwire.Sgd if name == "SGD" else seqwire.Adam)(pairs, lr=0.1, **options, **ours)
    follow(rng, optimizer, pairs, getattr(torch.optim, name), **options)


def test_float32_and_float64_parts_share_one_norm(gpu, rng):
    pairs = new_pairs(gpu, rng, ["float64", "float32", "float64", "float32"])
    follow(rng, seqwire.Sgd(pairs, lr=0.5, max_grad_norm=50), pairs, torch.optim.SGD)


def test_many_parts(gpu, rng):
    pairs = [(gpu.tensor(rng.uniform(1, 2, n)), gpu.zeros(n, "float64")) for n in range(150)]
    follow(rng, seqwire.Adam(pairs, lr=0.1), pairs, torch.optim.Adam, steps=2)


def test_pairs_may_be_strided_views(gpu, rng):
    start = rng.uniform(1, 2, (12, 10))
    block, other = gpu.tensor(start), gpu.zeros((8, 6), "float64")
    pairs = [(block[::2, 1:9], other.T), (block[::-2, 3], block[1::2, 4])]
    follow(rng, seqwire.Adam(pairs, lr=0.1, max_grad_norm=1), pairs, torch.optim.Adam)
    untouched = np.ones(start.shape, bool)
    untouched[::2, 1:9] = untouched[1::2, 3:5] = False
    np.testing.assert_array_equal(block.numpy()[untouched], start[untouched])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("kind", [seqwire.Adam, seqwire.Sgd])
def test_a_gradient_that_is_not_finite_is_only_zeroed(gpu, rng, kind, bad):
    pairs = new_pairs(gpu, rng, ["float32"] * 4)
    optimizer = kind(pairs, weight_decay=0.1, decoupled=True, max_grad_norm=1)

    def step(last):
        for _, gradient in pairs:
            gradient[...] = 1
        pairs[-1][1][-1] = last
        norm = optimizer.step().item()
        return norm, optimizer.state_dict() | {n: pair[0].numpy() for n, pair in enumerate(pairs)}

    (_, before), (norm, after) = step(1), step(bad)
    assert not np.isfinite(norm)
    assert_same(after, before)
    assert not any(gradient.numpy().any() for _, gradient in pairs)
    assert step(1)[1]["steps"] == 2


def test_a_gradient_too_large_to_square_in_float32_is_clipped(gpu):
    value, gradient = gpu.zeros(2), gpu.tensor([3e25, 4e25], "float32")
    norm = seqwire.Sgd([(value, gradient)], lr=1, max_grad_norm=1).step()
    assert norm.item() == pytest.approx(5e25)
    assert_close(value, [-0.6, -0.8], TOLERANCE["float32"])


def test_settings_are_checked_when_assigned(gpu):
    adam = seqwire.Adam(seqwire.Linear(gpu, 2, 2), lr=0.5)
    adam.betas = (0.1, 0.2)
    with refused("lr"):
        adam.lr = -1
    with refused("betas[1]"):
        adam.betas = (0.3, 1)
    assert (adam.lr, adam.betas) == (0.5, (0.1, 0.2))


def test_no_element_may_be_given_twice(gpu):
    layer = seqwire.Linear(gpu, 2, 2)
    with refused("value[2]"):
        seqwire.Sgd([layer, layer]).step().item()


# Adam divides by the size of each gradient, so an error in a small one moves a weight by as much
# as lr. Twenty steps may thus grow the error of one, at most a hundredfold here.
@pytest.mark.parametrize(
    ("dtype", "precision", "tolerance"),
    [("float64", "exact", 1e-9), ("float32", "exact", 1e-4), ("float32", "fast", 5e-3)],
)
def test_twenty_steps_follow_pytorchs_loss_curve(gpu, rng, dtype, precision, tolerance):
    shape = {"num_layers": 2, "bidirectional": True}
    rnn = seqwire.Rnn(gpu, "lstm", 7, 100, dtype=dtype, precision=precision, **shape)
    head, ctc = seqwire.Linear(gpu, 200, 6, dtype=dtype), seqwire.Ctc(gpu)
    adam = seqwire.Adam([rnn, head], lr=3e-3, max_grad_norm=1.0)
    lstm, linear = torch.nn.LSTM(7, 100, **shape).double(), torch.nn.Linear(200, 6).double()
    for module, layer in [(lstm, rnn), (linear, head)]:
        module.load_state_dict({k: torch.tensor(v) for k, v in layer.state_dict().items()})
    parameters = [*lstm.parameters(), *linear.parameters()]
    reference = torch.optim.Adam(parameters, lr=3e-3)

    x, lengths = rng.standard_normal((10, 4, 7), np.float32), [7, 10, 4, 9]
    labels, counts = rng.integers(1, 6, (4, 3)), [2, 3, 1, 3]
    packed = pack_padded_sequence(torch.tensor(x).double(), lengths, enforce_sorted=False)
    losses, expected = [], []
    for _ in range(20):
        encoded = rnn.forward(x, lengths, training=True)
        scores = head.forward(encoded.y, training=True)
        result = ctc.loss(scores.y, labels, lengths, counts, reduction="mean")
        encoded.backward(scores.backward(result.grad).x)
        adam.step()
        losses.append(result.loss)

        log_probs = linear(pad_packed_sequence(lstm(packed)[0])[0]).log_softmax(2)
        loss = torch.nn.functional.ctc_loss(log_probs, torch.tensor(labels), lengths, counts)
        reference.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        reference.step()
        expected.append(loss.item())
    assert expected[-1] < expected[0] / 3
    np.testing.assert_allclose([loss.item() for loss in losses], expected, rtol=tolerance)


def twins(gpu, count):
    layers = [seqwire.Linear(gpu, 3, 2, dtype="float64") for _ in range(count)]
    modules = [torch.nn.Linear(3, 2).double() for _ in layers]
    for module, layer in zip(modules, layers, strict=True):
        module.load_state_dict({k: torch.tensor(v) for k, v in layer.state_dict().items()})
    return layers, modules


def backward(layer, module, x):
    run = layer.forward(x, training=True)
    run.backward(run.y)
    (module(torch.tensor(x)).square().sum() / 2).backward()


def step_twins(rng, used, optimizer, reference):
    for layer, module in used:
        backward(layer, module, rng.standard_normal((4, 3)))
    optimizer.step()
    reference.step()
    reference.zero_grad()


def check_twins(layers, modules):
    for layer, module in zip(layers, modules, strict=True):
        for name, value in layer.state_dict().items():
            assert_close(value, module.state_dict()[name].numpy(), TOLERANCE["float64"], name)


@pytest.mark.parametrize("zero_grad", [False, True])
@pytest.mark.parametrize(
    ("name", "options", "ours"),
    [
        ("Adam", {"weight_decay": 0.1}, {}),
        ("Adam", {}, {}),
        ("AdamW", {"weight_decay": 0.1}, {"decoupled": True}),
        ("SGD", {"weight_decay": 0.1, "momentum": 0.9}, {}),
    ],
    ids=str,
)
def test_a_layer_without_gradients_is_passed_over(gpu, rng, name, options, ours, zero_grad):
    layers, modules = twins(gpu, 3)
    optimizer = (seqwire.Sgd if name == "SGD" else seqwire.Adam)(layers, lr=0.1, **options, **ours)
    reference = getattr(torch.optim, name)(
        torch.nn.ModuleList(modules).parameters(), 0.1, **options
    )
    for used in [[0], [0, 1], [], [0], [1], [0, 1], [1]]:
        if zero_grad:
            backward(layers[2], modules[2], rng.standard_normal((4, 3)))
            for each in (*layers, *modules):
                each.zero_grad()
        step_twins(rng, [(layers[n], modules[n]) for n in used], optimizer, reference)
        check_twins(layers, modules)


def test_a_recorded_step_passes_over_the_same_layers(gpu, rng):
    (layers, modules), x = twins(gpu, 2), rng.standard_normal((4, 3))
    adam = seqwire.Adam(layers, lr=0.1, weight_decay=0.1)
    reference = torch.optim.Adam(torch.nn.ModuleList(modules).parameters(), 0.1, weight_decay=0.1)
    with gpu.record() as program:
        layers[1].zero_grad()
        run = layers[0].forward(x, training=True)
        run.backward(run.y)
        adam.step()
    for _ in range(4):
        program.run()
        (modules[0](torch.tensor(x)).square().sum() / 2).backward()
        reference.step()
        reference.zero_grad()
    check_twins(layers, modules)


@pytest.mark.parametrize(
    "write",
    [
        lambda gradient, ones: gradient.copy_from(0),
        lambda gradient, ones: gradient.add_mat(ones),
        lambda gradient, ones: ones.add_to_rows([0, 1], gradient),
        lambda gradient, ones: ones.copy_to_rows([(gradient, 0), (gradient, 1)]),
    ],
)
def test_any_write_to_a_gradient_counts(gpu, write):
    value, ones = gpu.tensor(np.ones((2, 2))), gpu.tensor(np.ones((2, 2)))
    gradient = gpu.matrix(2, 2, "float64")
    sgd = seqwire.Sgd([(value, gradient)], lr=0.5, weight_decay=1)
    sgd.step()
    assert (value.numpy() == 1).all()
    for _ in range(3):  # A repeated call skips the checks on the server.
        write(gradient, ones)
        expected = (value.numpy() - gradient.numpy()) / 2
        sgd.step()
        assert (value.numpy() == expected).all()


def test_a_gradient_that_was_uploaded_before_the_optimizer_counts(gpu):
    value = gpu.zeros(2)
    seqwire.Sgd([(value, gpu.tensor([1, 2], "float32"))], lr=1).step()
    assert value.numpy().tolist() == [-1, -2]


@pytest.mark.parametrize("through", ["state_dict", "checkpoint"])
def test_missed_steps_are_saved(gpu, rng, tmp_path, through):
    layers, modules = twins(gpu, 2)
    adam = seqwire.Adam(layers, lr=0.1)
    reference = torch.optim.Adam(torch.nn.ModuleList(modules).parameters(), 0.1)
    assert "skipped" not in adam.state_dict()
    for used in [[0], [0], [0, 1], [0, 1]]:
        old, adam = adam, seqwire.Adam(layers, lr=0.1)
        if through == "checkpoint":
            seqwire.save(tmp_path / "adam", adam=old)
            seqwire.load(tmp_path / "adam", adam=adam)
        else:
            adam.load_state_dict(old.state_dict())
        step_twins(rng, [(layers[n], modules[n]) for n in used], adam, reference)
    check_twins(layers, modules)
    assert adam.state_dict()["skipped"].tolist() == [0, 0, 2, 2]


def test_momentum_may_be_turned_on_and_off(gpu, rng):
    [layer], [module] = twins(gpu, 1)
    sgd, reference = seqwire.Sgd(layer, lr=0.05), torch.optim.SGD(module.parameters(), 0.05)
    for momentum in [0, 0, 0.9, 0.9, 0, 0.5, 0.9]:
        sgd.momentum = reference.param_groups[0]["momentum"] = momentum
        backward(layer, module, rng.standard_normal((4, 3)))
        sgd.step()
        reference.step()
        reference.zero_grad()
        check_twins([layer], [module])


def test_one_optimisers_zeroing_is_no_gradient_for_another(gpu):
    used, unused = layers = [seqwire.Linear(gpu, 2, 2) for _ in range(2)]
    for layer in layers:
        layer.forward(np.ones(2), training=True).backward(np.ones(2))
    seqwire.Adam(layers, weight_decay=0.1).step()
    before = unused.state_dict()
    used.forward(np.ones(2), training=True).backward(np.ones(2))
    seqwire.Adam(layers, weight_decay=0.1).step()
    assert_same(unused.state_dict(), before)


def test_two_optimisers_may_each_have_half_of_a_gradient(gpu):
    value, gradient = gpu.zeros(2), gpu.zeros(2)
    halves = [seqwire.Sgd([(value[n : n + 1], gradient[n : n + 1])], lr=1) for n in range(2)]
    gradient[...] = 1
    for optimizer in halves:
        optimizer.step()
    assert value.numpy().tolist() == [-1, -1]
