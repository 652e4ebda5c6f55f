"""Three servers behind the shipped proxy, with TLS and tokens as on Kubernetes."""

import contextlib
import shutil
import signal
import subprocess
import time
from types import SimpleNamespace

import numpy as np
import pytest

import seqwire
from helpers.cluster import TIMEOUT_SECONDS, Nginx
from helpers.processes import PATIENCE_SECONDS, Server, run_python
from helpers.proxy import Proxy
from helpers.wire import RawSession
from seqwire._link import watchdog

pytestmark = pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not on PATH")

TOKEN = "0123456789abcdef"
CERTIFY = (
    "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=proxy -addext subjectAltName=IP:127.0.0.1"
    " -keyout tls.key -out tls.crt"
)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Server n allows a session n + 1 GiB, by which a client can tell where it is."""
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "tokens").write_text(TOKEN)
    (folder / "tls").mkdir()
    subprocess.run(CERTIFY.split(), cwd=folder / "tls", capture_output=True, check=True)
    options = "--backend", "cpu", "--tokens", folder / "tokens", "--lease", PATIENCE_SECONDS
    with seqwire.local("cpu") as gpu:
        seqwire.save(
            folder / "m", rnn=seqwire.Rnn(gpu, "gru", 1, 2), head=seqwire.Linear(gpu, 2, 3)
        )
    options += "--model", f"m={folder / 'm'}"
    with contextlib.ExitStack() as stack:

        def serve(n, address="127.0.0.1:0"):
            own = "--listen", address, "--session-memory", f"{n + 1}GiB"
            return stack.enter_context(Server(*options, *own))

        servers = [serve(n) for n in range(3)]
        nginx = stack.enter_context(Nginx("kubernetes", folder, servers))
        network = stack.enter_context(Proxy(nginx.address))
        ca = folder / "tls/tls.crt"

        def connect(token=TOKEN):
            return seqwire.connect(network.address, token=token, ca=ca, timeout=PATIENCE_SECONDS)

        yield SimpleNamespace(
            servers=servers, serve=serve, network=network, connect=connect, ca=ca, model=options[-1]
        )


@pytest.fixture
def sessions(cluster):
    """Enough to reach every server, or 50. Each has a tensor that holds its number."""
    opened = []
    with contextlib.ExitStack() as stack:
        while len(opened) < 50 and len({server for _, server, _ in opened}) < 3:
            gpu = stack.enter_context(cluster.connect())
            opened.append((len(opened), home(gpu), gpu.tensor(len(opened))))
        yield opened


def home(gpu):
    return (gpu.info().limits.session_memory_bytes >> 30) - 1


def test_a_session_opens_more_streams_than_nginx_would_allow(cluster):
    with cluster.connect() as gpu, contextlib.ExitStack() as stack:
        streams = [stack.enter_context(gpu.recognize("m")) for _ in range(140)]
        streams[-1].send([[1.0]])
        assert streams[-1].finish().frames_seen == 1


def test_sessions_spread(sessions):
    assert {server for _, server, _ in sessions} == {0, 1, 2}


def test_a_wrong_token_is_refused_through_the_proxy(cluster):
    with pytest.raises(seqwire.AuthenticationError):
        cluster.connect(TOKEN[::-1])


def test_a_large_tensor_passes_both_ways(cluster, rng):
    values = rng.random(16 << 20, np.float32)
    with cluster.connect() as gpu:
        assert np.array_equal(gpu.tensor(values).numpy(), values)


def test_one_stream_outlasts_many_bytes_and_a_long_silence(server, tmp_path):
    """With Compose's files, and a client that cannot hide a break by resuming."""
    with Nginx("compose", tmp_path, [server] * 3) as nginx, RawSession(nginx.address) as raw:
        for handle in range(1, 17):
            raw.send({"upload": {"result": handle, "shape": [1 << 19], "data": bytes(2 << 20)}})
        assert raw.ask({"sync": {}}).HasField("synced")
        time.sleep(2.5 * TIMEOUT_SECONDS)
        assert raw.ask({"get_session_info": {}}).session_info.session_bytes >= 32 << 20


def test_sessions_resume_on_their_own_servers_after_a_cut(cluster, sessions):
    cluster.network.cut()
    for number, _, tensor in sessions:
        assert tensor.item() == number


def test_killing_a_server_disturbs_only_its_own_sessions(cluster, sessions):
    cluster.servers[1].process.kill()
    cluster.servers[1].process.wait()
    for number, server, tensor in sessions:
        if server != 1:
            assert (tensor + tensor).item() == 2 * number
    for _ in range(6):
        with cluster.connect() as gpu:
            assert home(gpu) != 1
            for _ in range(3):
                assert gpu.recognize("m").finish().final
    status = "-m", "seqwire_server", "status", cluster.network.address, "--ca", cluster.ca
    assert "withheld" not in (done := run_python(*status, env={"SEQWIRE_TOKEN": TOKEN})).stdout
    assert done.returncode == 0

    cluster.serve(1, cluster.servers[1].address)  # As its supervisor would.
    for tensor in [tensor for _, server, tensor in sessions if server == 1]:
        with pytest.raises(seqwire.SessionLostError):
            tensor.item()


def test_a_frozen_server_is_noticed_through_the_proxy(tmp_path, monkeypatch, cluster):
    """With clocks that are 20 times as fast. With no lease, a false alarm would be an error."""
    monkeypatch.setattr(watchdog, "TICK_SECONDS", 0.05)
    prelude = "from seqwire._shared import wire; wire.HEARTBEAT_SECONDS = 0.5"
    options = "--listen", "127.0.0.1:0", "--backend", "cpu", "--model", cluster.model
    with (
        Server(*options, "--lease", 0, prelude=prelude) as hasty,
        Server(*options, "--lease", 0.2, prelude=prelude) as patient,
        contextlib.ExitStack() as stack,
    ):
        pairs = []
        for name, server in {"hasty": hasty, "patient": patient}.items():
            (tmp_path / name).mkdir()
            nginx = stack.enter_context(Nginx("compose", tmp_path / name, [server] * 3))
            gpu = stack.enter_context(seqwire.connect(nginx.address, timeout=PATIENCE_SECONDS))
            pairs.append((gpu, gpu.recognize("m")))
        (idle, idle_stream), (cut_off, cut_off_stream) = pairs
        patient.process.send_signal(signal.SIGSTOP)
        with pytest.raises(seqwire.SessionLostError, match=r"the server was silent for 0\.5 s"):
            cut_off.sync()  # That was its attempt to resume.
        with pytest.raises(seqwire.SeqwireError, match="the server was silent"):
            cut_off_stream.finish()
        assert idle.tensor(5).item() == 5
        assert idle_stream.finish().final
