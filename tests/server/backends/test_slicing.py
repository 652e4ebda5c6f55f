"""A GPU's long work gives the same bytes in slices as in one launch."""

import pickle

import numpy as np
import pytest

import seqwire
from helpers import emulator
from helpers.processes import Server
from seqwire._shared.checks import Described
from seqwire._shared.operations.ctc import Targets
from seqwire._shared.settings.ctc import CtcSettings
from seqwire_server.backends import ctc
from seqwire_server.backends.cpu.backend import CpuBackend
from seqwire_server.backends.cuda import slicing

SHORT_SECONDS = 4e-6  # A few frames of a small problem.
PRELUDE = f"""
    from seqwire_server.backends.cuda import slicing
    slicing.SLICE_SECONDS = {SHORT_SECONDS}
"""


@pytest.mark.parametrize("steps", [0, 1, 4, 5, 8, 999])
@pytest.mark.parametrize("step_seconds", [0, 1e-5, 1])
def test_slices_take_each_step_once(steps, step_seconds):
    slices = slicing.Slices(steps, step_seconds, multiple=4)
    begins, ends = zip(*slices.in_turn(), strict=True)
    assert (*begins, slicing.LAST) == (0, *ends)
    assert all(begin % 4 == 0 and begin < max(steps, 1) for begin in begins)
    assert slices.are_several == (len(begins) > 1)


class Emulated(CpuBackend):
    def __init__(self):
        super().__init__()
        self._paths, self._loss = (
            emulator.load("ctc.batch", f"ctc.{n}") for n in ("paths", "loss")
        )

    def ctc_align(self, *given):
        return self._paths.align(self, *given)

    def ctc_search(self, *given):
        return self._paths.search(self, *given)

    def ctc_loss(self, *given):
        return self._loss.loss(self, *given)


def problem(frames, counts, dtype="float32"):
    """The second sequence must take a masked class, and a fourth one has NaN."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((max(frames), len(frames), 6)).astype(dtype)
    labels = [np.arange(count) % 5 + 1 for count in counts]
    x[:, 1:2, 2], x[9, 3:, :] = -1e12, np.nan
    return x, Targets(np.array(frames), np.concatenate(labels), np.array(counts))


def loss(backend, x, targets):
    described = Described(x.shape, x.dtype.name)
    losses, grad = ctc.loss(backend, CtcSettings(), described, targets, "none", True).run(
        backend, x
    )
    return losses, backend.first(grad, x.shape)[:, :3]


WORK = {
    "loss": loss,
    "align": lambda backend, x, targets: ctc.align(backend, CtcSettings(), x, targets),
    "search": lambda backend, x, targets: ctc.decode(backend, CtcSettings(), x, targets[0], 5, 2),
}
RAGGED = [41, 24, 0, 30], [9, 3, 0, 2]


@emulator.needs_compiler
@pytest.mark.parametrize(
    ("name", "sizes"), [*((name, RAGGED) for name in WORK), ("align", ([1041], [1030]))], ids=str
)
def test_emulated_ctc_kernels(name, sizes, monkeypatch):
    backend, given = Emulated(), problem(*sizes)
    whole = WORK[name](backend, *given)
    monkeypatch.setattr(slicing, "SLICE_SECONDS", SHORT_SECONDS * sizes[0][0] / 50)
    for own, other in zip(WORK[name](backend, *given), whole, strict=True):
        np.testing.assert_array_equal(own, other)
    with np.errstate(invalid="ignore"):
        expected = WORK[name](CpuBackend(), *given)[0]
    np.testing.assert_allclose(whole[0][:3], expected[:3], 1e-5)


@pytest.fixture(scope="module", params=["0", "1"], ids=["clusters", "no clusters"])
def both(request):
    options, env = ("--listen", "127.0.0.1:0"), {"SEQWIRE_NO_CLUSTERS": request.param}
    with (
        Server(*options, "--backend", "cuda", env=env) as whole,
        Server(*options, "--backend", "cuda", env=env, prelude=PRELUDE) as sliced,
    ):
        yield whole.address, sliced.address


def assert_same(both, work):
    with seqwire.connect(both[0]) as whole, seqwire.connect(both[1]) as sliced:
        for own, other in zip(work(sliced), work(whole), strict=True):
            np.testing.assert_array_equal(own, other)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("cell", "hidden", "batch", "options"),
    [
        ("lstm", 40, 11, {"dtype": "float16", "num_layers": 2}),
        ("gru", 300, 90, {"dtype": "bfloat16"}),
        ("relu", 64, 3, {}),
        ("lstm", 40, 5, {"proj_size": 7}),
        ("lstm", 37, 6, {"dtype": "float64", "proj_size": 11}),
        ("gru", 37, 6, {"precision": "exact"}),
    ],
    ids=str,
)
def test_recurrences(both, cell, hidden, batch, options):
    def work(gpu):
        rng = np.random.default_rng(0)
        gpu.seed(0)
        rnn = seqwire.Rnn(gpu, cell, 7, hidden, bidirectional=True, **options)
        lengths = rng.permutation([45, 0, *rng.integers(1, 46, batch - 2)])
        run = rnn.forward(rng.standard_normal((45, batch, 7)), lengths, training=True)
        found = run.backward(run.y, run.h)
        results = run.y, run.h, found.x, found.h, *rnn.gradients().values()
        return [each.numpy() for each in results]

    assert_same(both, work)


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("sizes", [RAGGED, ([2200, 1100, 5], [2100, 1030, 0])], ids=str)
def test_ctc(both, sizes, dtype):
    def work(gpu):
        x, (frames, labels, counts) = problem(*sizes, dtype)
        own, labels = seqwire.Ctc(gpu), np.split(labels, counts.cumsum()[:-1])
        result = own.loss(x, labels, frames, reduction="none")
        found = own.align(x, labels, frames), own.decode(x, frames, beam=9, nbest=2)
        return result.loss.numpy(), result.grad.numpy(), pickle.dumps(found)

    assert_same(both, work)


@pytest.mark.cuda
def test_a_layer_in_panels(rng):
    """Products of small integers are exact."""
    x, dy, weight = (rng.integers(-3, 4, shape) for shape in [(700, 5), (700, 9), (9, 5)])
    prelude = "from seqwire_server.backends.cuda import slicing; slicing.PANEL_FLOPS = 1"
    with (
        Server("--listen", "127.0.0.1:0", "--backend", "cuda", prelude=prelude) as server,
        seqwire.connect(server.address) as gpu,
    ):
        layer = seqwire.Linear(gpu, 5, 9, bias=False)
        layer.load_state_dict({"weight": np.float32(weight)})
        run = layer.forward(np.float32(x), training=True)
        np.testing.assert_array_equal(run.y.numpy(), x @ weight.T)
        np.testing.assert_array_equal(run.backward(np.float32(dy)).x.numpy(), dy @ weight)
        np.testing.assert_array_equal(layer.gradients()["weight"].numpy(), dy.T @ x)
