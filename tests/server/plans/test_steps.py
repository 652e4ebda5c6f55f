"""Training steps that wait for the optimiser, and on a GPU run as a graph. Nothing may show it but
the session's counts."""

import contextlib
import time

import numpy as np
import pytest

import seqwire
from helpers.compare import refused
from helpers.processes import Server, eventually
from helpers.wire import get_info

BATCH, FEATURES, CLASSES, STEPS = 5, 6, 7, 14

# The CPU backend, with a GPU's waiting calls and padded rows. Memory starts as NaN.
LIKE_A_GPU = """
    from seqwire_server.backends.cpu import CpuBackend as Backend

    def empty(self, shape, dtype, plain=Backend.empty):
        array = plain(self, shape, dtype)
        array.reshape(-1).view("uint8")[:] = 255
        return array

    Backend.has_graphs, Backend.empty = True, empty
    Backend.bucket = lambda self, rows: -(-rows // 8) * 8
"""


@contextlib.contextmanager
def serving(backend, *options, prelude=""):
    prelude = LIKE_A_GPU * (backend == "cpu") + prelude
    with Server("--listen", "127.0.0.1:0", "--backend", backend, *options, prelude=prelude) as own:
        yield own.address


@pytest.fixture(scope="module")
def address(backend):
    with serving(backend) as address:
        yield address


class Model:
    """Each step has new frames, lengths, labels and a new rate."""

    def __init__(
        self,
        gpu,
        cell="lstm",
        dtype="float32",
        spelled=False,
        hidden=16,
        frames=(18, 22),
        **options,
    ):
        gpu.seed(1)
        self.gpu, self.random, self.frames = gpu, np.random.default_rng(0), frames
        self.first, precision = options.get("batch_first", False), options.get("precision", "fast")
        self.embedding = seqwire.Embedding(gpu, 9, FEATURES, padding_idx=2, dtype=dtype)
        self.rnn = seqwire.Rnn(
            gpu, cell, FEATURES, hidden,
            num_layers=2, bidirectional=True, dropout=0.2, dtype=dtype, **options,
        )  # fmt: skip
        self.dropout, self.spelled = seqwire.Dropout(gpu, 0.1), spelled
        width = 2 * options.get("proj_size", hidden)
        self.head = seqwire.Linear(gpu, width, CLASSES, dtype=dtype, precision=precision)
        self.ctc = seqwire.Ctc(gpu, batch_first=self.first)
        groups = [{"params": [self.embedding, self.rnn]}, {"params": [self.head], "eps": 1e-6}]
        self.adam = seqwire.Adam(groups, max_grad_norm=1.0)

    def batch(self):
        frames = int(self.random.integers(*self.frames))
        lengths = self.random.integers(frames - 2, frames + 1, BATCH)
        axes = (BATCH, frames) if self.first else (frames, BATCH)
        x = self.random.standard_normal((*axes, FEATURES))
        labels = [self.random.integers(1, CLASSES, self.random.integers(5)) for _ in range(BATCH)]
        return self.random.integers(0, 9, axes) if self.spelled else x, lengths, labels

    def forward(self, x, lengths, labels, h=None):
        embedded = self.embedding.forward(x, training=True) if self.spelled else None
        encoded = self.rnn.forward(embedded.y if embedded else x, lengths, h, training=True)
        thinned = self.dropout.forward(encoded.y, training=True)
        scores = self.head.forward(thinned.y, training=True)
        return (
            embedded,
            encoded,
            thinned,
            scores,
            self.ctc.loss(scores.y, labels, lengths, reduction="mean"),
        )

    def backward(self, embedded, encoded, thinned, scores, result):
        first = encoded.backward(thinned.backward(scores.backward(result.grad).x).x)
        if embedded:
            embedded.backward(first.x)
        return [result.loss, encoded.h, encoded.y, scores.y, result.grad, first.x, first.h]

    def update(self):
        self.adam.lr = self.random.uniform(0.001, 0.01)
        return self.adam.step()

    def step(self):
        return [*self.backward(*self.forward(*self.batch())), self.update()]

    def weights(self):
        layers = self.embedding, self.rnn, self.head
        return [each for layer in layers for each in layer.parameters().values()]


def both_ways(address, train, **options):
    """`train` returns tensors, which must have the same bits as in a profile, where each call is
    launched as it comes. Return the steps that were replayed."""
    found = []
    for timed in (True, False):
        with seqwire.connect(address) as gpu, gpu.profile() if timed else contextlib.nullcontext():
            model = Model(gpu, **options)
            tensors = [*train(model), *model.weights()]
            found.append(([each.numpy() for each in tensors], gpu.info().replayed_steps))
    (expected, none), (got, replays) = found
    assert none == 0
    assert np.isfinite(expected[-1]).all()
    assert [each.shape for each in got] == [each.shape for each in expected]
    assert [
        n for n, (a, b) in enumerate(zip(got, expected, strict=True)) if a.tobytes() != b.tobytes()
    ] == []
    return replays


def plainly(model):
    """Every result is kept, and read only after all the steps."""
    return [tensor for _ in range(STEPS) for tensor in model.step()]


MODELS = [
    {},
    {"cell": "gru", "dtype": "float16", "spelled": True},
    {"dtype": "bfloat16", "batch_first": True},
    {"cell": "relu", "batch_first": True, "spelled": True},
    {"dtype": "float64", "proj_size": 5},
    {"dtype": "float16", "precision": "exact"},
    {"dtype": "float16", "proj_size": 5},
    pytest.param({"dtype": "float16", "hidden": 576}, marks=pytest.mark.cuda),
    pytest.param({"dtype": "float16", "frames": (2200, 2300)}, marks=pytest.mark.cuda),
]


@pytest.mark.parametrize("options", MODELS, ids=str)
def test_a_graph_gives_the_same_bits(address, backend, options):
    replays = both_ways(address, plainly, **options)
    assert replays >= 3 if backend == "cuda" else replays == 0


@pytest.mark.parametrize("options", MODELS[:5], ids=str)
def test_padded_rows_change_no_result(address, server, backend, options):
    if backend != "cpu":
        pytest.skip("a GPU always pads, and the other tests compare that with PyTorch")
    found = []
    for each in (address, server.address):
        with seqwire.connect(each) as gpu:
            found.append([tensor.numpy() for tensor in plainly(Model(gpu, **options))[:24]])
    tolerance = 5e-2 if "16" in options.get("dtype", "") else 1e-5
    for got, expected in zip(*found, strict=True):
        assert np.linalg.norm(got - expected) <= tolerance * np.linalg.norm(expected)


def reading_the_loss(model):
    passes = model.forward(*model.batch())
    passes[-1].loss.item()
    return [*model.backward(*passes), model.update()]


def scaling_the_gradient(model):
    passes = model.forward(*model.batch())
    passes[-1].grad.copy_from(passes[-1].grad * 3)
    return [*model.backward(*passes), model.update()]


def without_an_update(model):
    return model.backward(*model.forward(*model.batch()))


def accumulating(model):
    return without_an_update(model) + model.step()


def with_a_pass_left_over(model):
    passes = model.forward(*model.batch())
    model.update()  # It has no gradients, so the pass stays good.
    return [*model.backward(*passes), model.update()]


def with_an_early_pass(model):
    early = model.forward(*model.batch())
    model.gpu.sync()
    model.update()
    return [*without_an_update(model), *model.backward(*early), model.update()]


def backward_twice(model):
    x, lengths, _ = model.batch()
    run = model.rnn.forward(x, lengths, training=True)
    return [run.backward(run.y, retain=True).x, run.backward(run.y, run.h).x, model.update()]


def on_views(model):
    x, lengths, _ = model.batch()
    run = model.rnn.forward(model.gpu.tensor(x, "float32")[::-1], lengths, training=True)
    return [run.backward(run.y[::-1]).x, model.update()]


def on_a_gradient(model):
    found = without_an_update(model)
    return [
        *found,
        model.dropout.forward(model.head.gradients()["weight"], training=True).y,
        model.update(),
    ]


def with_bad_labels(model):
    x, lengths, labels = model.batch()
    passes = model.forward(x, lengths, [[CLASSES], *labels[1:]])
    model.backward(*passes)
    with refused("labels[0][0]"):
        model.update().item()
    return [passes[3].y]


@pytest.mark.parametrize(
    "departure",
    [
        reading_the_loss,
        scaling_the_gradient,
        without_an_update,
        accumulating,
        with_a_pass_left_over,
        with_an_early_pass,
        backward_twice,
        on_views,
        on_a_gradient,
        with_bad_labels,
    ],
)
def test_a_step_may_depart_from_the_pattern(address, backend, departure):
    def train(model):
        steps = [*[Model.step] * 6, *[departure] * 6, *[Model.step, departure] * 2, Model.step]
        return [tensor for step in steps for tensor in step(model)]

    assert both_ways(address, train, frames=(20, 21)) or backend == "cpu"


def test_a_state_carries_over_from_the_last_step(address, backend):
    def train(model):
        h, losses = None, []
        for _ in range(STEPS):
            loss, h, *_ = model.backward(*model.forward(*model.batch(), h))
            model.update()
            losses.append(loss)
        return losses

    assert both_ways(address, train) or backend == "cpu"


def test_losses_that_are_read_late_are_their_own_steps(address):
    def train(model):
        futures = [model.step()[0].fetch() for _ in range(STEPS)]
        return [model.gpu.tensor(each.result()) for each in futures]

    both_ways(address, train)


def test_a_launch_that_fails_late_is_blamed_on_its_call(backend):
    prelude = """
    from seqwire_server.backends.feedforward import Linear

    def backward(self, *arguments, plain=Linear._backward):
        if self.settings.out_features == 2:
            raise MemoryError("none left")
        return plain(self, *arguments)

    Linear._backward = backward
    """
    with serving(backend, prelude=prelude) as address, seqwire.connect(address) as gpu:
        good, bad = seqwire.Linear(gpu, 3, 3), seqwire.Linear(gpu, 3, 2)
        sgd, before = seqwire.Sgd([good, bad], lr=0.5, weight_decay=1), good.state_dict()
        sgd.step()
        first = good.forward(np.ones((4, 3)), training=True)
        second = bad.forward(first.y, training=True)
        skipped = first.backward(second.backward(second.y).x).x
        with pytest.raises(seqwire.OutOfMemoryError, match="none left") as caught:
            sgd.step().item()
        assert caught.value.operation == "layer_backward"
        np.testing.assert_allclose(
            first.y.numpy()[0], before["weight"].sum(1) + before["bias"], 1e-5
        )
        np.testing.assert_array_equal(good.state_dict()["weight"], before["weight"])
        with pytest.raises(seqwire.SeqwireError, match="failed or was skipped"):
            skipped.numpy()
        sgd.step()  # The skipped pass has written no gradient, and can still run.
        np.testing.assert_array_equal(good.state_dict()["weight"], before["weight"])
        assert first.backward(first.y).x.numpy().any()


def trained(gpu, **options):
    model = Model(gpu, **options)
    for _ in range(STEPS):
        model.step()
    return model


@pytest.mark.cuda
def test_graphs_are_charged_and_go_with_their_layers(gpu):
    model = trained(gpu)
    kept, info = model.step()[3], gpu.info()
    assert info.session_bytes > info.step_graphs * 2**18 > 0
    del model
    assert (gpu.info().step_graphs, gpu.info().session_bytes) == (0, 4 * kept.size)
    assert np.isfinite(kept.numpy()).all()


@pytest.mark.cuda
def test_graphs_give_way_to_tensors():
    with serving("cuda", "--session-memory", "64MiB") as address, seqwire.connect(address) as gpu:
        model = Model(gpu, frames=(400, 401))
        model.step()
        free_bytes = 2**26 - gpu.info().session_bytes
        for _ in range(STEPS):
            model.step()
        assert gpu.info().step_graphs
        gpu.zeros((free_bytes - 2**18) // 4)[0].item()
        assert not gpu.info().step_graphs
        assert np.isfinite(model.step()[0].item())


def look_up(gpu, rows):
    """A step whose result has 1 KiB for each row."""
    table = seqwire.Embedding(gpu, 4, 256)
    sgd = seqwire.Sgd([table])

    def step():
        run = table.forward(np.zeros(rows, int), training=True)
        run.backward(run.y)
        sgd.step().item()
        return run.y

    return table, step


def test_a_waiting_result_counts_once(backend):
    with serving(backend, "--session-memory", "64MiB") as address, seqwire.connect(address) as gpu:
        _, step = look_up(gpu, 36 << 10)
        assert [step().shape for _ in range(8)] == [(36 << 10, 256)] * 8


@pytest.mark.cuda
@pytest.mark.parametrize("limit", ["quota", "device"])
def test_graphs_give_way_to_another_session(limit):
    small = """
    import cupy
    cupy.get_default_memory_pool().set_limit(64 << 20)
    """
    options, prelude = (["--memory", "64MiB"], "") if limit == "quota" else ([], small)
    with (
        serving("cuda", *options, prelude=prelude) as address,
        seqwire.connect(address) as gpu,
        seqwire.connect(address) as other,
    ):
        _, step = look_up(gpu, 16 << 10)
        for _ in range(6):
            step()
        assert gpu.info().step_graphs
        assert other.zeros(12 << 20)[0].item() == 0
        assert not gpu.info().step_graphs


@pytest.mark.cuda
def test_a_full_session_may_rest_in_the_midst_of_a_step():
    prelude = """
    from seqwire_server.sessions import turns
    turns.COMPETING_SECONDS = 0.5
    """
    with (
        serving("cuda", "--session-memory", "64MiB", prelude=prelude) as address,
        seqwire.connect(address) as gpu,
    ):
        table, step = look_up(gpu, 8 << 10)
        for _ in range(6):
            y = step()
        rest = gpu.zeros(((55 << 20) - gpu.info().session_bytes) // 4)
        waiting = table.forward(np.zeros(8 << 10, int), training=True)
        time.sleep(2)
        assert np.isfinite([y[0, 0].item(), waiting.y[0, 0].item(), rest[0].item()]).all()


@pytest.mark.cuda
def test_the_cache_is_bounded_and_is_released_at_rest():
    prelude = """
    from seqwire_server.plans import step_cache
    from seqwire_server.sessions import turns

    step_cache.MAX_GRAPHS, turns.COMPETING_SECONDS = 3, 1
    """
    with serving("cuda", prelude=prelude) as address, seqwire.connect(address) as gpu:
        model = Model(gpu)
        for frames in range(60, 10, -10):
            model.frames = frames, frames + 1
            for _ in range(3 * STEPS):
                model.step()
        assert gpu.info().step_graphs == 3
        held = get_info(address).server.server_bytes
        assert eventually(lambda: get_info(address).server.server_bytes < held - 3 * 2**18)
