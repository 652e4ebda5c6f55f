"""A loss sets off for the host before the backward pass, and nobody can tell but by the clock."""

import numpy as np
import pytest

import seqwire
from helpers.compare import refused
from helpers.processes import Server

LABELS = [[1, 2], [3], [2, 2]]


class Learner:
    def __init__(self, gpu):
        self.x = gpu.tensor(np.random.default_rng(0).standard_normal((6, 3, 5), np.float32))
        self.head, self.ctc = seqwire.Linear(gpu, 5, 4), seqwire.Ctc(gpu)
        self.sgd = seqwire.Sgd([self.head], lr=0.1)

    def forward(self):
        run = self.head.forward(self.x, training=True)
        return run, self.ctc.loss(run.y, LABELS)

    def step(self):
        run, result = self.forward()
        run.backward(result.grad)
        self.sgd.step()
        return result.loss


@pytest.fixture
def learner(gpu):
    return Learner(gpu)


def test_each_step_has_its_own_loss(learner):
    expected, losses = [], []
    for _ in range(3):
        expected.append(learner.forward()[1].loss.numpy())
        losses.append(learner.step())
    assert len({each.tobytes() for each in expected}) == 3
    np.testing.assert_array_equal([loss.numpy() for loss in losses], expected)
    np.testing.assert_array_equal(losses[-1][::-1], expected[-1][::-1])
    np.testing.assert_array_equal(losses[-1].numpy(), expected[-1])


@pytest.mark.parametrize(
    "double", [lambda t: t.copy_from(t * 2), lambda t: t.scale(2), lambda t: t[None].scale(2)]
)
def test_a_later_write_shows(learner, double):
    before = (loss := learner.step()).numpy()
    double(loss)
    np.testing.assert_array_equal(loss.numpy(), 2 * before)


def test_a_later_failure_is_raised(learner):
    run, result = learner.forward()
    run.backward(result.grad)
    run.backward(result.grad)
    with refused("run", "FAILED_PRECONDITION"):
        result.loss.numpy()


def test_each_run_of_a_program_has_its_own_loss(gpu, learner):
    with gpu.record() as program:
        loss = learner.step()
    for _ in range(4):
        expected = learner.forward()[1].loss.numpy()
        program.run()
        np.testing.assert_array_equal(loss.numpy(), expected)


def test_the_copy_is_queued_before_the_backward_pass():
    prelude = """
        from seqwire_server.backends.cpu import CpuBackend

        def tell(name, work):
            return lambda *args, **kwargs: print(name, flush=True) or work(*args, **kwargs)

        def start(backend, pay):
            for name in ["download", "add_outer_products"]:
                setattr(backend, name, tell(name, getattr(backend, name)))

        CpuBackend.meter = start  # The server calls it once its self-test is over.
    """
    options = "--listen", "127.0.0.1:0", "--backend", "cpu", "--session-memory", "1MiB"
    with Server(*options, prelude=prelude) as server:
        with seqwire.connect(server.address) as gpu:
            Learner(gpu).step().numpy()
        server.process.terminate()
        assert server.process.stdout.read().split() == ["download", "add_outer_products"]
