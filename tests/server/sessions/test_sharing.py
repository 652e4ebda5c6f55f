"""Many clients on one device: each gets its own results, its turns, and nothing of the others'."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import seqwire
from helpers.crowd import kill_clients, results_of
from helpers.learner import Learner
from helpers.processes import eventually
from helpers.wire import get_info
from seqwire._link.waiting import finish_now
from seqwire.v1.compute_pb2 import Command


def test_64_clients_at_once_get_what_each_gets_alone(server):
    with ThreadPoolExecutor(64) as threads:
        together = list(threads.map(lambda seed: results_of(server.address, seed, 3), range(64)))
    assert together == [results_of(server.address, seed, 3) for seed in range(64)]
    assert len(set(together)) == 64


def test_clients_that_are_killed_in_mid_work_leave_nothing(gpu, server):
    bystander = Learner(gpu, 1)
    before = gpu.info().session_bytes
    kill_clients(server.address, processes=2, clients=10)
    assert eventually(lambda: get_info(server.address).activity.sessions == 1)
    assert gpu.info().server_bytes == before
    bystander.step()
    assert bystander.weights() == results_of(server.address, 1, 1)


def test_a_long_queue_does_not_hold_up_another_session(gpu, server, backend):
    side = 4096 if backend == "cuda" else 512
    with seqwire.connect(server.address) as heavy:
        a = heavy.zeros((side, side))
        (a @ a)[0, 0].item()
        assert gpu.tensor(0).item() == 0
        for _ in range(300):
            a @ a
        last = a[0, 0].fetch()
        assert [gpu.tensor(n).item() for n in range(5)] == list(range(5))
        assert not last.done()


def test_a_tensor_may_be_freed_while_work_on_it_is_queued(gpu, server):
    a = gpu.tensor(np.ones((1000, 1000), np.float32))
    reading = (a @ a).fetch()
    a.free()
    with seqwire.connect(server.address) as other:
        other.tensor(np.full((1000, 1000), np.nan, np.float32)).numpy()
    assert (reading.result() == 1000).all()


def with_gaps(gpu):
    """Results of which the arithmetic itself reaches only a part."""
    gpu.seed(0)
    x, lengths, labels = np.ones((9, 3, 5), np.float32), [9, 0, 2], [[1], [], [1, 1]]
    ctc, rnn = seqwire.Ctc(gpu), seqwire.Rnn(gpu, "lstm", 5, 7, bidirectional=True)
    loss, run = ctc.loss(x, labels, lengths), rnn.forward(x, lengths, training=True)
    grads, pitched = run.backward(np.ones(run.y.shape)), gpu.matrix(3, 5)
    square = gpu.tensor(np.eye(5, dtype=np.float32))
    tensors = [
        *(loss.loss, loss.grad, run.y, run.h, run.c, grads.x, grads.h, grads.c),
        *rnn.gradients().values(),
        gpu.zeros(100),
        gpu.zeros((4, 0)) @ gpu.zeros((0, 4)),
        square.cholesky(inverse=True),
        pitched.copy_rows(square, [-1, 0, -1]),
    ]
    whole = {"read": {"source": {"handle": pitched._id}}}  # With the padding of its rows.
    return [
        *(tensor.numpy().tobytes() for tensor in tensors),
        finish_now(gpu._link.ask(Command(**whole))).read_chunk.data,
        repr((ctc.align(x, labels, lengths), ctc.decode(x, lengths, beam=3, nbest=3))),
    ]


def test_no_result_holds_what_another_session_wrote(gpu, server):
    def after_a_session_that_wrote(byte):
        with seqwire.connect(server.address) as other:
            sizes = [*range(1, 300), *(2**power for power in range(9, 19))] * 3
            litter = [other.tensor(np.full(4 * size, byte, np.uint8).view("i4")) for size in sizes]
            assert litter[-1][0].item() & 0xFF == byte
        return with_gaps(gpu)

    assert after_a_session_that_wrote(0xFF) == after_a_session_that_wrote(0x3F)
