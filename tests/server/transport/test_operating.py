"""What an operator sees: the self-test, draining, a failed device, metrics and `seqwire status`."""

import contextlib
import http.client
import json
import re
import signal
import socket

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

import seqwire
from helpers.processes import PATIENCE_SECONDS, SERVE, Server, after, eventually, run_python
from helpers.proxy import Proxy
from helpers.wire import channel_to, health_of

LOOPBACK = "--listen", "127.0.0.1:0"
STATUS = "-m", "seqwire_server", "status"

# Each makes the `seed` command cause a sticky device error.
FAULTS = {
    "cpu": """
        from seqwire.errors import SessionLostError
        from seqwire_server.backends.cpu import CpuBackend
        from seqwire_server.commands import HANDLERS

        def failed(_):
            raise SessionLostError("the GPU has failed")

        HANDLERS["seed"] = lambda *_: setattr(CpuBackend, "check", failed)
    """,
    "cuda": """
        import cupy
        from seqwire_server.commands import HANDLERS

        fail = cupy.RawKernel('extern "C" __global__ void fail() { assert(0); }', "fail")
        HANDLERS["seed"] = lambda *_: fail((1,), (1,), ())
    """,
}


def entries(log):
    return [json.loads(line) for line in log.splitlines() if line.startswith("{")]


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("lambda *_, **__: 1 / 0", "failed"),
        ("lambda _, a, b, **k: 2 * right(_, a, b, **k)", "gave"),
    ],
)
def test_a_server_that_fails_its_self_test_never_serves(fault, complaint):
    prelude = f"""
        from seqwire_server.backends.cpu import CpuBackend
        right, CpuBackend.multiply = CpuBackend.multiply, {fault}
    """
    done = run_python(*after(prelude), *LOOPBACK, "--backend", "cpu")
    assert (done.returncode, done.stdout) == (1, "")
    assert f"the self-test of rnn {complaint}" in done.stderr


def test_a_server_whose_search_for_words_is_wrong_never_serves():
    prelude = """
        from seqwire_server.backends.cpu import CpuBackend
        right = CpuBackend.text_search
        CpuBackend.text_search = lambda _, search, x, lengths: right(_, search, x[::-1], lengths)
    """
    done = run_python(*after(prelude), *LOOPBACK, "--backend", "cpu")
    assert (done.returncode, done.stdout) == (1, "")
    assert "the self-test of text_decode gave" in done.stderr


@pytest.mark.cuda
def test_a_server_needs_no_home_to_write_in(tmp_path, capfd):
    (home := tmp_path / "home").touch()  # Not even root can make a folder in a file.
    env = {"HOME": str(home), "CUPY_CACHE_DIR": "", "TMPDIR": str(tmp_path)}
    with Server(*LOOPBACK, "--backend", "cuda", env=env) as server:
        assert health_of(server.address) == "SERVING"
    assert "compiled at every start" in capfd.readouterr().err


def test_a_failed_device_ends_every_session_and_the_server(backend):
    with (
        Server(*LOOPBACK, "--backend", backend, prelude=FAULTS[backend]) as server,
        seqwire.connect(server.address) as culprit,
        seqwire.connect(server.address) as idle,
        channel_to(server.address) as channel,
    ):
        health = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(health).status == health_pb2.HealthCheckResponse.SERVING
        culprit.seed(0)
        assert next(health).status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert server.process.wait(PATIENCE_SECONDS) == 1
        for session in (culprit, idle):
            with pytest.raises(seqwire.SessionLostError, match="the GPU has failed"):
                session.sync()


def test_sigterm_lets_open_sessions_finish_and_resume_but_admits_no_more():
    with (
        Server(*LOOPBACK, "--backend", "cpu", "--grace", 3600) as server,
        Proxy(server.address) as proxy,
    ):
        with seqwire.connect(proxy.address) as gpu:
            server.process.terminate()
            assert eventually(lambda: health_of(server.address) == "NOT_SERVING")
            with pytest.raises(seqwire.UnavailableError, match="stopping"):
                seqwire.connect(server.address, timeout=1)
            done = run_python(*STATUS, server.address)
            assert (done.returncode, "NOT_SERVING" in done.stdout) == (1, True)
            proxy.cut()
            assert gpu.tensor(5).item() == 5
        assert server.process.wait(PATIENCE_SECONDS) == 0


def test_a_second_signal_ends_the_grace():
    with (
        Server(*LOOPBACK, "--backend", "cpu", "--grace", 3600) as server,
        seqwire.connect(server.address) as gpu,
    ):
        server.process.send_signal(signal.SIGTERM)
        assert eventually(lambda: health_of(server.address) == "NOT_SERVING")
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(PATIENCE_SECONDS) == 0
        with pytest.raises(seqwire.SessionLostError, match="was stopped"):
            gpu.sync()


def test_metrics_and_the_log_follow_a_session(capfd):
    with (
        Server(*LOOPBACK, "--backend", "cpu", "--metrics", "127.0.0.1:0") as server,
        seqwire.connect(server.address) as gpu,
    ):
        held, _ = gpu.zeros(100), gpu.zeros(2**44)
        with pytest.raises(seqwire.OutOfMemoryError):
            gpu.sync()
        log = {entry["message"]: entry for entry in entries(capfd.readouterr().err)}
        connection = http.client.HTTPConnection(log["serving metrics"]["address"])
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
        connection.close()
    values = {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}
    assert values["seqwire_serving",] == values["seqwire_sessions",] == 1
    assert values["seqwire_memory_bytes",] == 4 * held.size
    assert values["seqwire_commands_total",] >= 2
    assert values["seqwire_failures_total", "RESOURCE_EXHAUSTED"] == 1
    assert values["seqwire_session_events_total", "opened"] == 1
    assert log["session opened"]["session"] == 1
    assert {"ctc_loss", "text_decode", "rnn", "add_mat_mat"} < {*log["self-test passed"]["seconds"]}


def test_status_describes_a_server(gpu, server):
    held = gpu.zeros(2**20)
    assert eventually(lambda: gpu.info().server_bytes == 4 * held.size)
    done = run_python(*STATUS, env={"SEQWIRE_ADDRESS": server.address})
    assert done.returncode == 0
    assert gpu.info().device in done.stdout
    assert re.search(r"memory +4 of .*\nsessions +\d+ of 1,024", done.stdout)
    assert "rates    0 commands/s" in done.stdout


def test_status_fails_without_a_server():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = run_python(*STATUS, address := "{}:{}".format(*closed.getsockname()))
    assert (done.returncode, done.stdout) == (1, "")
    assert f"seqwire: {address}" in done.stderr


@pytest.mark.parametrize(
    "option", [("--session-memory", "4bananas"), ("--memory", "0"), ("--lease", "nan")]
)
def test_a_bad_size_or_time_is_refused(option):
    done = run_python(*SERVE, *LOOPBACK, *option)
    assert done.returncode == 2
    assert option[1] in done.stderr


def test_the_server_raises_its_limit_on_open_files():
    prelude = """
        from resource import RLIMIT_NOFILE, getrlimit, setrlimit
        setrlimit(RLIMIT_NOFILE, (40, getrlimit(RLIMIT_NOFILE)[1]))
    """
    options = "--listen", "127.0.0.1:0", "--backend", "cpu"
    with Server(*options, prelude=prelude) as server, contextlib.ExitStack() as stack:
        sessions = [stack.enter_context(seqwire.connect(server.address)) for _ in range(50)]
        assert sessions[-1].tensor(1).item() == 1
