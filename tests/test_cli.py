"""`seqwire serve`: starting, refusing to, and stopping."""

import re
import signal

import pytest

import seqwire
from processes import PATIENCE_SECONDS, SERVE, Server, run_python

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def refusal(listen, backend="cpu", env=None):
    done = run_python(*SERVE, "--listen", listen, "--backend", backend, env=env)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_a_signal_stops_the_server_despite_an_open_session(number, capfd):
    with (
        Server("--listen", "127.0.0.1:0", "--backend", "cpu", "--grace", 0.2) as server,
        seqwire.connect(server.address) as gpu,
    ):
        tensor = gpu.tensor(5)
        gpu.sync()
        server.process.send_signal(number)
        assert server.process.wait(PATIENCE_SECONDS) == 0
        with pytest.raises(seqwire.SessionLostError):
            tensor.item()
    assert "Traceback" not in capfd.readouterr().err


def test_a_port_in_use_is_refused(server):
    assert f"cannot listen on {server.address}" in refusal(server.address)


def test_a_socket_in_use_is_not_taken_over(tmp_path_factory):
    address = f"unix:{tmp_path_factory.mktemp('unix')}/s"
    with Server("--listen", address, "--backend", "cpu"):
        assert f"cannot listen on {address}" in refusal(address)
        with seqwire.connect(address) as gpu:
            assert gpu.tensor(5).item() == 5


@pytest.mark.parametrize(
    ("listen", "advice"),
    [("0.0.0.0:0", "--insecure"), ("[::]:0", "--insecure"), ("127.0.0.1", "HOST:PORT")],
)
def test_an_open_or_malformed_address_is_refused(listen, advice):
    assert advice in refusal(listen)


def test_cuda_fails_without_a_gpu():
    assert re.search("CUDA|GPU", refusal("127.0.0.1:0", "cuda", NO_GPU))


def test_auto_says_why_it_takes_the_cpu(capfd):
    with (
        Server("--listen", "127.0.0.1:0", env=NO_GPU) as server,
        seqwire.connect(server.address) as gpu,
    ):
        assert gpu.info().backend == "cpu"
    assert "using the CPU, since" in capfd.readouterr().err


def test_options_come_from_the_environment():
    done = run_python(*SERVE, "--listen", "127.0.0.1:0", env={"SEQWIRE_BACKEND": "abacus"})
    assert done.returncode == 2
    assert "abacus" in done.stderr


def test_without_the_server_extra_the_command_says_what_to_install():
    hide = "import sys; sys.modules['typer'] = None"
    done = run_python("-c", f"{hide}; from seqwire_server.__main__ import main; main()")
    assert done.returncode == 1
    assert "`server` extra" in done.stderr
