"""Quotas and the other stated limits: each refuses clearly, and harms nobody else."""

import dataclasses

import grpc
import numpy as np
import pytest

import seqwire
from helpers.processes import PATIENCE_SECONDS, Server, eventually
from helpers.wire import SERVICE, RawSession, channel_to, get_info
from seqwire.v1 import compute_pb2 as pb
from seqwire.v1.error_pb2 import ERROR_CODE_RESOURCE_EXHAUSTED

MIB = 2**20


@pytest.fixture(scope="module")
def small(backend):
    options = "--listen", "127.0.0.1:0", "--backend", backend, "--max-sessions", 3
    with Server(*options, "--memory", "96MiB", env={"SEQWIRE_SESSION_MEMORY": "64MiB"}) as running:
        yield running


@pytest.fixture
def tenant(small):
    with seqwire.connect(small.address) as session:
        yield session


def megabytes(gpu, count):
    return gpu.zeros((count, MIB // 4))


def fits(gpu, count):
    try:
        return megabytes(gpu, count)[0, 0].item() == 0
    except seqwire.OutOfMemoryError:
        return False


def test_info_states_the_limits(tenant):
    limits = dataclasses.asdict(tenant.info().limits)
    assert set(limits) == set(pb.Limits.DESCRIPTOR.fields_by_name)
    assert all(limits.values())
    chosen = {"memory_bytes": 96 * MIB, "session_memory_bytes": 64 * MIB, "max_sessions": 3}
    assert chosen.items() < limits.items()


def test_a_session_and_the_server_each_have_a_quota(tenant, small):
    held = megabytes(tenant, 60)
    megabytes(tenant, 5)
    with pytest.raises(seqwire.OutOfMemoryError, match="5 MiB, but this session holds 60 of its"):
        tenant.sync()
    with seqwire.connect(small.address) as other:
        megabytes(other, 40)
        with pytest.raises(seqwire.OutOfMemoryError, match="the server holds 60 of its 96"):
            other.sync()
        held.free()
        tenant.sync()
        assert fits(other, 64)


SCRATCH = {
    "ctc": lambda gpu: seqwire.Ctc(gpu).loss(gpu.zeros((9000, 1, 3)), [[1, 2] * 2000]),
    "activations": lambda gpu: seqwire.Rnn(gpu, "lstm", 1, 64, num_layers=8).forward(
        gpu.zeros((100, 400, 1)), training=True
    ),
    "cholesky": lambda gpu: gpu.matrix(3000, 3000).cholesky(),
    "widened product": lambda gpu: (
        gpu.zeros((4000, 3000), "float16") @ gpu.zeros((3000, 1), "float16")
    ),
    "copy onto itself": lambda gpu: (m := megabytes(gpu, 40)).copy_from(m[::-1]),
    "gathering read": lambda gpu: megabytes(gpu, 40).T.numpy(),
}


@pytest.mark.parametrize("work", SCRATCH.values(), ids=SCRATCH)
def test_scratch_counts_although_the_tensors_fit(tenant, work):
    with pytest.raises(seqwire.OutOfMemoryError, match="this session"):  # noqa: PT012
        work(tenant)
        tenant.sync()
    assert eventually(lambda: fits(tenant, 64))


@pytest.mark.cuda
def test_temporaries_that_no_handler_foresees_count(tenant):
    a, c = tenant.matrix(3000, 3000), tenant.matrix(3000, 1).set(7)
    c.add_mat_mat(a[::-1, ::-1], np.ones((3000, 1)), beta=0)
    with pytest.raises(seqwire.OutOfMemoryError, match="this session"):
        tenant.sync()
    assert (c.numpy() == 7).all()


@pytest.mark.cuda
def test_an_engines_caches_count_until_its_layer_goes(tenant):
    rnn = seqwire.Rnn(tenant, "lstm", 512, 512, engine="cudnn")
    rnn.forward(np.ones((2, 1, 512)))
    assert tenant.info().session_bytes < 17 * MIB
    assert not fits(tenant, 47)
    rnn.close()
    assert eventually(lambda: fits(tenant, 64))


def test_a_program_runs_under_a_quota(tenant):
    total = tenant.zeros(1000)
    with tenant.record() as step:
        total.copy_from((total + 1) * 2)
    for _ in range(4):
        step.run()
    assert (total.numpy() == 30).all()


def test_100_oversized_requests_leave_the_whole_quota(tenant):
    assert not any(fits(tenant, 65 + count) for count in range(100))
    assert (tenant.info().server_bytes, fits(tenant, 64)) == (0, True)


def test_a_full_server_says_so_and_admits_again(tenant, small):
    with seqwire.connect(small.address), seqwire.connect(small.address):
        with pytest.raises(seqwire.UnavailableError, match="all 3 sessions") as caught:
            seqwire.connect(small.address, timeout=3600)
        assert caught.value.code == "RESOURCE_EXHAUSTED"
        with channel_to(small.address) as channel, pytest.raises(grpc.RpcError, match="all 3"):
            channel.unary_unary(f"/{SERVICE}/CtcLoss")(b"", timeout=PATIENCE_SECONDS)
        assert get_info(small.address).activity.sessions == 3
    seqwire.connect(small.address).close()


def test_handles_have_a_limit():
    few = "from seqwire_server.objects import handles; handles.MAX_HANDLES = 50"
    with (
        Server("--listen", "127.0.0.1:0", "--backend", "cpu", prelude=few) as server,
        seqwire.connect(server.address) as gpu,
    ):
        tensors = [gpu.zeros(()) for _ in range(51)]
        with pytest.raises(seqwire.OutOfMemoryError, match="50 handles"):
            gpu.sync()
        del tensors[0]
        assert gpu.tensor(5).item() == 5


def test_programs_have_a_limit(server):
    literal = {"literal": {"shape": [3 * MIB // 4], "data": bytes(3 * MIB)}}
    cast = {"cast": {"source": literal, "result": 1000}}
    with RawSession(server.address) as raw:
        most = raw.welcome.limits.max_program_bytes // (3 * MIB)
        for program in range(1, most + 2):
            record = {"id": program, "record": {"program": program, "command": cast}}
            raw.send({"create_program": {"result": program}}, record, {"free": {"handles": [1000]}})
        reply = next(raw.replies)
        assert (reply.command_id, reply.failure.code) == (most + 1, ERROR_CODE_RESOURCE_EXHAUSTED)
        again = {"acknowledge": {"command_id": most + 1}}, {"free": {"handles": [1]}}, record
        assert raw.ask(*again, {"sync": {}}).HasField("synced")


@pytest.mark.parametrize(
    ("limit", "commands"),
    [
        ("max_batch_commands", lambda most: [pb.Command(acknowledge={})] * (most + 1)),
        ("max_message_bytes", lambda most: [{"upload": {"result": 1, "data": bytes(most)}}]),
    ],
)
def test_too_large_a_request_ends_its_stream_alone(gpu, server, limit, commands):
    with RawSession(server.address) as raw, pytest.raises(grpc.RpcError) as caught:
        raw.ask(*commands(getattr(raw.welcome.limits, limit)))
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert gpu.tensor(5).item() == 5


@pytest.mark.parametrize("method", ["Session", "GetInfo", "CtcLoss"])
def test_bytes_that_are_no_message_are_refused(server, method):
    with channel_to(server.address) as channel, pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary(f"/{SERVICE}/{method}")(b"\xff", timeout=PATIENCE_SECONDS)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
