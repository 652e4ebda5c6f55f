"""A session outlives its connection for a lease, and each command runs exactly once."""

import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import seqwire
from helpers.learner import Learner
from helpers.processes import Server, eventually, run_python
from helpers.proxy import Proxy
from helpers.wire import RawSession, get_info
from seqwire.v1.compute_pb2 import Command

MIB = 2**20
SYNC = {"sync": {}}


@pytest.fixture(scope="module")
def patient(backend):
    """A server whose lease no test outlasts."""
    with Server("--listen", "127.0.0.1:0", "--backend", backend, "--lease", 3600) as running:
        yield running


@pytest.fixture
def proxy(patient):
    with Proxy(patient.address) as running:
        yield running


def sessions(server):
    activity = get_info(server.address).activity
    return activity.sessions, activity.disconnected_sessions


def status_of(work):
    with pytest.raises(grpc.RpcError) as caught:
        work()
    return caught.value.code().name


def test_training_through_50_cuts_gives_the_same_bytes(gpu, distant, proxy, rng):
    def train(session, before_step):
        learner, read = Learner(session, 0, inputs=2048, frames=8, batch=4), []  # 256 KiB each way.
        for step in range(200):
            before_step(step)
            loss, dx = learner.step()
            late = loss.fetch()
            read.append((zlib.crc32(dx.numpy()), late.result().tobytes()))
        return read, learner.weights()

    def set_a_fuse(step):
        if step % 4 == 0:
            gate = proxy.to_server if step % 8 else proxy.to_client
            proxy.cut_after(gate, int(rng.integers(1, 700_000)))

    assert train(distant, set_a_fuse) == train(gpu, lambda _: None)
    assert proxy.cuts == 50


def test_a_tensor_larger_than_what_is_kept_crosses_cuts_both_ways(distant, proxy, rng):
    array = rng.integers(2**31, size=12 * MIB, dtype=np.int32)
    for megabytes in (1, 23, 45):
        proxy.cut_after(proxy.to_server, megabytes * 10**6)
        proxy.cut_after(proxy.to_client, megabytes * 10**6)
        assert np.array_equal(distant.tensor(array).numpy(), array)
    assert proxy.cuts == 6


def test_threads_count_every_command_once_through_cuts(distant, proxy):
    def count(_):
        total, reads = distant.zeros((), "int64"), []
        for _ in range(600):  # More responses and batches than one receipt covers.
            total += 1
            reads.append(total.fetch())
            reads[-len(reads) // 8].result()
        return [int(read.result()) for read in reads]

    with ThreadPoolExecutor(4) as threads:
        counts = [threads.submit(count, n) for n in range(4)]
        while not all(each.done() for each in counts):
            proxy.cut()
            time.sleep(0.03)
    assert [each.result() for each in counts] == [list(range(1, 601))] * 4


def test_a_failure_that_was_lost_is_raised_once(distant, proxy):
    proxy.cut_after(proxy.to_client, 30)
    distant.zeros(2**44)
    with pytest.raises(seqwire.OutOfMemoryError):
        distant.sync()
    assert (distant.tensor(5).item(), proxy.cuts) == (5, 1)


def test_receipts_pass_the_batches_that_wait_behind_a_long_read(distant):
    reading = distant.zeros(16 * MIB).fetch()
    behind = distant.tensor(np.ones(8 * MIB))
    assert (reading.result().any(), behind[-1].item()) == (False, 1)


def test_a_server_keeps_little_for_a_client_that_sends_no_receipts(patient):
    with RawSession(patient.address, resumable=True) as raw:
        before = get_info(patient.address).activity.sent_bytes
        read = {"read": {"source": {"handle": 1}}}
        raw.send({"zeros": {"result": 1, "shape": [6 * MIB]}}, read, close=True)
        assert [len(next(raw.replies).read_chunk.data) for _ in range(8)] == [2 * MIB] * 8
        time.sleep(0.2)
        assert get_info(patient.address).activity.sent_bytes - before < 17 * MIB
        raw.put(responses_received=8)
        assert len(list(raw.replies)) == 4


def test_resuming_shuts_out_the_old_stream_and_repeats_what_was_missed(patient):
    with RawSession(patient.address, resumable=True) as old:
        assert [old.ask(SYNC | {"id": n}).command_id for n in (1, 2)] == [1, 2]
        with RawSession(patient.address, responses_received=1, secret=old.secret) as new:
            assert status_of(lambda: next(old.replies)) == "ABORTED"
            new.send(SYNC | {"id": 3}, close=True)
            assert [reply.command_id for reply in new.replies] == [2, 3]
    assert status_of(lambda: RawSession(patient.address, secret=old.secret)) == "ABORTED"


def test_a_hello_that_was_held_up_does_not_oust_a_later_stream(patient):
    address = patient.address
    with (
        RawSession(address, resumable=True) as first,
        RawSession(address, secret=first.secret, attempt=2) as third,
    ):
        assert status_of(lambda: RawSession(address, secret=first.secret, attempt=1)) == "ABORTED"
        third.send(SYNC, close=True)
        assert [reply.WhichOneof("answer") for reply in third.replies] == ["synced"]


def test_a_wrong_secret_or_receipt_resumes_nothing_and_harms_nothing(patient):
    address = patient.address
    with RawSession(address, resumable=True) as owner, RawSession(address) as plain:
        assert (len(owner.secret), plain.secret) == (32, b"")
        for secret in (owner.secret[:-1], bytes(32)):
            assert status_of(lambda s=secret: RawSession(address, secret=s)) == "ABORTED"
        assert status_of(lambda: RawSession(address, 1, secret=owner.secret)) == "INVALID_ARGUMENT"
        owner.send(SYNC, close=True)
        assert [reply.WhichOneof("answer") for reply in owner.replies] == ["synced"]


def test_an_update_that_is_cut_midway_leaves_the_weights(patient):
    ones, weights = np.ones(4, "<f4").tobytes(), {"handle": 1}
    with RawSession(patient.address, resumable=True) as old:
        half = {"upload": {"result": 2, "shape": [8], "data": ones}}
        old.ask({"zeros": {"result": 1, "shape": [8]}}, half, SYNC)
    with RawSession(patient.address, 1, secret=old.secret) as new:
        assert new.ask({"id": 1, "copy": {"target": weights, "source": {"handle": 2}}}).failure.code
        new.send(Command(acknowledge={"command_id": 1}), {"read": {"source": weights}}, close=True)
        assert [reply.read_chunk.data for reply in new.replies] == [bytes(32)]


def test_closing_or_exiting_does_not_wait_for_the_lease(patient):
    script = f"import seqwire; gpu = seqwire.connect({patient.address!r}); t = gpu.zeros(9)"
    assert run_python("-c", script).returncode == 0
    seqwire.connect(patient.address).close()
    assert eventually(lambda: sessions(patient) == (0, 0))


def test_a_session_expires_with_its_lease(server):
    with Proxy(server.address) as proxy, seqwire.connect(proxy.address) as gpu:
        tensor = gpu.tensor(5)
        gpu.sync()
        proxy.to_server.clear()
        proxy.cut()
        assert eventually(lambda: sessions(server) == (0, 0))
        assert get_info(server.address).server.server_bytes == 0
        proxy.to_server.set()
        with pytest.raises(seqwire.SessionLostError):
            tensor.item()


def test_after_a_restart_no_handle_names_another_clients_tensor(tmp_path_factory):
    options = "--listen", f"unix:{tmp_path_factory.mktemp('restart')}/s", "--backend", "cpu"
    with Server(*options) as first:
        mine = seqwire.connect(first.address).tensor(1)
        assert mine.item() == 1
    with Server(*options) as second, seqwire.connect(second.address) as other:
        theirs = other.tensor(2)
        assert (theirs._id, theirs.item()) == (mine._id, 2)
        with pytest.raises(seqwire.SessionLostError, match="restarted"):
            mine.item()


def test_a_stream_that_is_silent_for_many_pings_survives():
    quick = """if True:
        from seqwire._shared import wire
        wire._KEEPALIVE = [
            (name, value if "timeout" in name else value // 100) for name, value in wire._KEEPALIVE
        ]
    """
    with Server("--listen", "127.0.0.1:0", "--backend", "cpu", "--lease", 0, prelude=quick) as own:
        client = f"""
        import time, seqwire
        tensor = seqwire.connect({own.address!r}).tensor(5)
        time.sleep(3)
        print(tensor.item())
        """
        done = run_python("-c", quick + client)
    assert (done.stdout, done.stderr) == ("5\n", "")
