"""What becomes of queued commands when one of them fails."""

import contextlib
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import seqwire
from helpers.compare import assert_same, refused
from helpers.processes import PATIENCE_SECONDS


def fail(gpu, index=9):
    """Queue a command that only the server can refuse."""
    return seqwire.Embedding(gpu, 2, 3).forward(index).y


@pytest.fixture
def elsewhere():
    """Call a function on one other thread, and wait for it."""
    with ThreadPoolExecutor(1) as thread:
        yield lambda *call: thread.submit(*call).result(PATIENCE_SECONDS)


@pytest.mark.parametrize("read", ["sync", "info", "numpy"])
def test_commands_are_skipped_until_the_error_is_raised(gpu, read):
    tensor = gpu.zeros(3)
    tensor[0] = 1
    fail(gpu)
    tensor[1] = 1
    with refused("x"):
        getattr(tensor if read == "numpy" else gpu, read)()
    tensor[2] = 1
    assert tensor.numpy().tolist() == [1, 0, 1]


def test_only_the_first_of_two_failures_is_raised(gpu):
    fail(gpu, 8)
    fail(gpu, 9)
    with refused("x") as caught:
        gpu.sync()
    assert caught.value.got == "8"
    assert gpu.zeros(()).item() == 0


def test_failed_and_skipped_results_do_not_exist(gpu):
    results = [fail(gpu), gpu.zeros(3), gpu.tensor(np.ones(2**19))]
    with refused("x"):
        gpu.sync()
    for result in results:
        with refused("source", "NOT_FOUND"):
            result.numpy()


def test_frees_still_run(gpu):
    tensor = gpu.zeros(100)
    fail(gpu)
    tensor.free()
    with refused("x"):
        gpu.sync()
    assert gpu.info().session_bytes == 0


def test_futures_before_a_failure_succeed_and_those_after_it_fail(gpu):
    tensor = gpu.tensor(5)
    before = tensor.fetch()
    fail(gpu)
    after = [tensor.fetch(), tensor.fetch()]
    assert isinstance(after[1].exception(), seqwire.InvalidArgumentError)
    with refused("x"):
        after[0].result()
    assert before.result() == tensor.item() == 5


def test_a_failure_that_nobody_looked_at_is_still_raised(gpu):
    tensor = gpu.zeros(())
    fail(gpu)
    ignored = tensor.fetch()
    assert wait([ignored], PATIENCE_SECONDS).done
    tensor[...] = 1
    with refused("x"):
        gpu.sync()
    assert tensor.item() == 0


def test_a_failed_forward_pass_never_feeds_a_step(gpu):
    rnn, ctc = seqwire.Rnn(gpu, "lstm", 3, 5), seqwire.Ctc(gpu)
    adam = seqwire.Adam([rnn], weight_decay=0.1)

    def step(length):
        run = rnn.forward(np.ones((4, 1, 3)), [length], training=True)
        result = ctc.loss(run.y, [[1]])
        run.backward(result.grad)
        adam.step()
        return result.loss

    step(4)
    before = rnn.state_dict() | adam.state_dict()
    step(5)
    with refused("lengths[0]"):
        step(4).item()
    assert_same(rnn.state_dict() | adam.state_dict(), before)
    step(4)
    assert adam.state_dict()["steps"] == 2


def test_every_thread_whose_commands_were_skipped_hears_of_it(gpu, elsewhere):
    tensor = gpu.zeros(3)
    fail(gpu)
    elsewhere(tensor[0].copy_from, 1)
    with refused("x"):
        gpu.sync()
    elsewhere(tensor[1].copy_from, 1)  # The second half of a step must not run without the first.
    with refused("x"):
        elsewhere(gpu.sync)
    elsewhere(tensor[2].copy_from, 1)
    assert elsewhere(tensor.numpy).tolist() == [0, 0, 1]


def test_the_failing_thread_hears_even_if_another_was_first(gpu, elsewhere):
    fail(gpu)
    with refused("x"):
        elsewhere(gpu.sync)
    with refused("x"):
        gpu.sync()
    assert gpu.zeros(()).item() == 0


def test_a_thread_that_lost_nothing_hears_nothing(gpu, elsewhere):
    tensor = elsewhere(gpu.tensor, 5)
    with refused("x"):
        fail(gpu).numpy()
    assert elsewhere(tensor.item) == 5


def test_a_failure_stays_in_its_session(gpu, server):
    failed = fail(gpu).fetch()
    assert wait([failed], PATIENCE_SECONDS).done
    with seqwire.connect(server.address) as other:
        assert other.tensor(5).item() == 5
    with pytest.raises(seqwire.InvalidArgumentError, match="layer_forward"):
        failed.result()


@pytest.mark.parametrize("shared", [True, False], ids=["one session", "a session each"])
def test_eight_threads_get_their_own_results(gpu, server, shared):
    def count(step):
        with contextlib.nullcontext(gpu) if shared else seqwire.connect(server.address) as session:
            total = session.tensor(np.full(300_000, step))  # More than one chunk.
            for _ in range(20):
                total += step
            return np.unique(total.numpy()).tolist()

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(count, range(8))) == [[21 * step] for step in range(8)]


def test_close_finishes_reads_and_refuses_more(gpu):
    tensor = gpu.tensor(5)
    future = tensor.fetch()
    gpu.close()
    assert future.result() == 5
    for call in [gpu.sync, tensor.numpy, tensor.contiguous]:
        with pytest.raises(seqwire.SessionLostError, match="closed"):
            call()
