"""Who waits for whom: round trips, bounded queues, and a device that is busy."""

import asyncio
import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import seqwire
from helpers.processes import PATIENCE_SECONDS, Server, eventually, run_python
from helpers.wire import RawSession, get_info, health_of
from seqwire_server.sessions import DeviceThread

MIB = 2**20


def settled(measure):
    """What a rising number comes to."""
    before = None
    while before != (now := measure()):
        before = now
        time.sleep(0.5)
    return now


def test_a_training_step_is_one_round_trip(distant, proxy, rng):
    rnn, head = seqwire.Rnn(distant, "lstm", 800, 4), seqwire.Linear(distant, 4, 3)
    ctc, adam = seqwire.Ctc(distant), seqwire.Adam([rnn, head], max_grad_norm=1)

    def step():
        x, lengths = rng.standard_normal((200, 2, 800), np.float32), [200, 190]  # Two chunks.
        encoded = rnn.forward(x, lengths, training=True)
        scores = head.forward(encoded.y, training=True)
        result = ctc.loss(scores.y, [[1, 2], [2]], lengths, reduction="mean")
        encoded.backward(scores.backward(result.grad).x)
        adam.step()
        return result.loss

    before = distant._link.traffic
    assert np.isfinite(step().item())
    after = distant._link.traffic
    assert after.round_trips - before.round_trips == 1
    assert 1_280_000 < after.sent_bytes - before.sent_bytes < 1_282_000
    assert 0 < after.received_bytes - before.received_bytes < 32  # One number, and nothing else.

    proxy.to_client.clear()  # With no word from the server, steps can still be issued.
    losses = [step().fetch() for _ in range(2)]
    assert not any(loss.done() for loss in losses)
    proxy.to_client.set()
    assert np.isfinite([loss.result() for loss in losses]).all()


@pytest.mark.parametrize("size", [MIB, 2**15], ids=["chunks", "whole commands"])
def test_a_client_waits_for_a_server_that_takes_nothing(distant, proxy, size):
    sent, count = [], 64 * MIB // size

    def flood():
        for number in range(count):
            last = distant.tensor(np.full(size // 8, number))
            sent.append(size)
        return last[-1].item()

    proxy.to_server.clear()
    with ThreadPoolExecutor(1) as thread:
        flooding = thread.submit(flood)
        held = settled(lambda: sum(sent))
        proxy.to_server.set()
        assert 0 < held < 32 * MIB
        assert flooding.result() == count - 1


def test_a_session_waits_for_a_client_that_reads_nothing(gpu, server):
    assert eventually(lambda: gpu.info().server_bytes == 0)
    with RawSession(server.address) as raw:
        for handle in range(1, 129):
            zeros = {"zeros": {"result": handle, "shape": [MIB // 4]}}
            raw.send(zeros, {"id": handle, "read": {"source": {"handle": handle}}})
        assert eventually(lambda: gpu.info().server_bytes > 0)
        assert settled(lambda: gpu.info().server_bytes) < 96 * MIB  # gRPC's window has a part.
        assert [next(raw.replies).command_id for _ in range(128)] == list(range(1, 129))


def test_a_callback_may_send_more_than_the_queue_holds(distant, proxy):
    uploaded = []
    proxy.to_client.clear()
    future = distant.zeros(()).fetch()
    future.add_done_callback(lambda _: uploaded.append(distant.tensor(np.ones(2 * MIB))))
    proxy.to_client.set()
    assert eventually(lambda: uploaded)
    assert uploaded[0][-1].item() == 1


@pytest.mark.parametrize("size", [2**16 - 4, 2**16, MIB + 4, 16 * MIB, 40 * MIB + 4])
def test_tensors_of_any_number_of_chunks_arrive_intact(gpu, rng, size):
    array = rng.integers(2**31, size=size // 4, dtype=np.int32)
    expected, tensor = array.copy(), gpu.tensor(array)
    array[:] = 0  # It was read before the call returned.
    assert np.array_equal(tensor.numpy(), expected)


def test_uploads_do_not_overtake_the_work_before_them(gpu):
    """Each lands in the memory that the one before it has freed, while that is still in use."""
    slow = gpu.zeros((4096, 4096) if gpu.info().backend == "cuda" else (2, 2))
    total = gpu.zeros(MIB // 4)
    for number in range(100):
        slow @ slow
        total += gpu.tensor(np.full(MIB // 4, number, np.float32))
    assert (total.numpy() == sum(range(100))).all()


@pytest.mark.cuda
def test_uploads_and_fetches_do_not_wait_for_the_device():
    # A server of its own, since a session that competes with others is not let far ahead.
    options = "--listen", "127.0.0.1:0", "--backend", "cuda"
    with Server(*options) as server, seqwire.connect(server.address) as gpu:
        slow, batch = gpu.zeros((8192, 8192)), np.ones(MIB // 4, np.float32)
        for products in (1, 100):  # The first round fills the pools. The second takes seconds.
            gpu.sync()
            for _ in range(products):
                slow @ slow
            future = gpu.tensor(batch).fetch()
        marker = gpu.zeros(3)
        held = 4 * (slow.size + marker.size)
        assert eventually(lambda: get_info(server.address).server.server_bytes == held)
        assert not future.done()
        assert np.array_equal(future.result(), batch)


def test_a_session_outlives_interrupted_uploads(server):
    script = f"""if True:
        import itertools, sys, numpy, seqwire
        gpu, array = seqwire.connect({server.address!r}), numpy.ones(2**22)

        def interrupt_a_join(frame, event, function):
            if event == "c_return" and function.__name__ == "join" and next(joins) == wanted:
                raise KeyboardInterrupt

        for wanted in range(4):
            joins = itertools.count()
            sys.setprofile(interrupt_a_join)
            try:
                gpu.tensor(array)
            except KeyboardInterrupt:
                print(gpu.tensor(wanted).item())
    """
    done = run_python("-c", script)
    assert done.stdout.split() == ["0", "1", "2", "3"], done.stderr


def test_a_long_chunk_is_checked_like_a_short_one(server):
    upload = {"upload": {"result": 1, "shape": [MIB // 8]}}
    with RawSession(server.address) as raw:
        reply = raw.ask(upload, {"id": 7, "upload_chunk": {"handle": 1, "data": bytes(MIB)}})
        assert (reply.command_id, reply.failure.argument) == (7, "data")


def test_a_view_that_was_checked_goes_with_its_tensor(gpu):
    tensor = gpu.tensor(np.arange(6.0))
    assert tensor[2:4].numpy().tolist() == tensor[2:4].numpy().tolist() == [2, 3]
    assert gpu.tensor(np.ones(6))[2:4].numpy().tolist() == [1, 1]
    tensor.free()
    assert gpu.info().session_bytes == 0


def test_the_loop_runs_during_a_long_job_and_jobs_keep_their_thread():
    device, released = DeviceThread(), threading.Event()

    async def main():
        for _ in range(3):
            released.clear()
            long = device.submit(lambda: released.wait(PATIENCE_SECONDS))
            await asyncio.sleep(0.001)
            queued = device.submit(threading.current_thread)
            released.set()
            assert await long
            assert await queued is caller
        with pytest.raises(ZeroDivisionError):
            await device.submit(lambda: 1 / 0)

    caller = threading.current_thread()
    with contextlib.closing(device.loop):
        device.run(main())


def test_health_answers_beside_512_sessions(server):
    with contextlib.ExitStack() as stack:
        sessions = [stack.enter_context(RawSession(server.address)) for _ in range(512)]
        for raw in sessions:
            raw.send({"sync": {}})
        assert health_of(server.address) == "SERVING"
        assert all(next(raw.replies).HasField("synced") for raw in sessions)


def test_an_alignment_takes_one_request_and_one_response(monkeypatch):
    """Its results are 300 KiB. The client's wait for more commands and the server's turn last."""
    monkeypatch.setattr("seqwire._link.outbox.LINGER_SECONDS", PATIENCE_SECONDS)
    prelude = "from seqwire_server.sessions import turns; turns.TURN_SECONDS = 600"
    with (
        Server("--listen", "127.0.0.1:0", "--backend", "cpu", prelude=prelude) as server,
        seqwire.connect(server.address) as gpu,
    ):
        link, ctc, x = gpu._link, seqwire.Ctc(gpu), gpu.zeros((800, 32, 2))
        assert len(ctc.align(x, [[1]] * 32)) == len(ctc.decode(x)) == 32
        assert link.outbox._number == 1 + 2
        link.close()
        assert link._connection._responses.count == 2
