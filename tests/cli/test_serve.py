"""`seqwire serve`: starting, refusing to, and stopping."""

import json
import re
import signal

import pytest

import seqwire
from helpers.processes import PATIENCE_SECONDS, SERVE, Server, after, run_python
from seqwire_server.sizes import parse_size

LOOPBACK = "--listen", "127.0.0.1:0", "--backend", "cpu"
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


@pytest.mark.parametrize("name", ["s", "s%41"])
def test_a_socket_in_use_is_not_taken_over(tmp_path_factory, name):
    address = f"unix:{tmp_path_factory.mktemp('unix')}/{name}"
    with Server("--listen", address, "--backend", "cpu"):
        assert f"cannot listen on {address}" in refusal(address)
        with seqwire.connect(address) as gpu:
            assert gpu.tensor(5).item() == 5


@pytest.mark.parametrize(
    ("listen", "advice"),
    [
        ("0.0.0.0:0", "--insecure"),
        ("[::]:0", "--insecure"),
        ("50051", "HOST:PORT"),
        ("grpc://0.0.0.0:0/", "--insecure"),
        ("https://127.0.0.1:0", "--tls-cert"),
        ("unix:/" + "x" * 120, "100 bytes"),
    ],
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


@pytest.mark.parametrize("module", ["grpc_health", "grpc_reflection", "ml_dtypes"])
def test_without_the_server_extra_the_command_says_what_to_install(module):
    done = run_python(*after(f"import sys; sys.modules[{module!r}] = None"), *LOOPBACK)
    assert done.returncode == 1
    assert "`server` extra" in done.stderr
    assert "Traceback" not in done.stderr


def test_another_missing_module_is_not_blamed_on_the_extra():
    done = run_python(*after("import sys; sys.modules['ssl'] = None"), *LOOPBACK)
    assert done.returncode == 1
    assert "ssl" in done.stderr.splitlines()[-1]
    assert "`server` extra" not in done.stderr


def warnings_of(capfd):
    entries = [json.loads(line) for line in capfd.readouterr().err.splitlines() if line[:1] == "{"]
    return [entry["message"] for entry in entries if entry["level"] == "warning"]


def quotas(server):
    with seqwire.connect(server.address) as gpu:
        limits = gpu.info().limits
    return limits.memory_bytes, limits.session_memory_bytes


def test_sizes_may_be_in_lower_case_or_begin_with_a_point(capfd):
    with Server(*LOOPBACK, "--memory", ".5GiB", env={"SEQWIRE_SESSION_MEMORY": "64m"}) as server:
        assert quotas(server) == (2**29, 64_000_000)
    assert warnings_of(capfd) == []


@pytest.mark.parametrize(
    ("spellings", "size"),
    [
        (["4G", "4GB", "4 GB", "4g", "4gb", "4Gb", "4.GB", " 4  g\r", "4000000000"], 4 * 10**9),
        (["4Gi", "4GiB", "4gib", "4GIB", "4096mi"], 4 * 2**30),
        (["512m", ".512g", "512000kB"], 512 * 10**6),
        (["4B", "4 b"], 4),
    ],
)
def test_spellings_of_a_size(spellings, size, caplog):
    assert {parse_size("--memory", text) for text in spellings} == {size}
    assert not caplog.records


@pytest.mark.parametrize("text", ["", ".", "g", "4,5GiB", "-4g", "4ib", "0.5", "4g4", "99999999T"])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(ValueError, match="no size"):
        parse_size("--memory", text)


def test_a_small_size_with_no_unit_is_bytes_and_draws_a_warning(capfd):
    with Server(*LOOPBACK, "--session-memory", 4, env={"SEQWIRE_MEMORY": "80000"}) as server:
        assert quotas(server) == (80_000, 4)
    assert sorted(warnings_of(capfd)) == [
        "--memory 80000 means 80000 bytes. Give a unit, as in 4GiB",
        "--session-memory 4 means 4 bytes. Give a unit, as in 4GiB",
    ]


def test_an_empty_variable_is_ignored_with_a_warning(capfd):
    names = "TOKENS", "TLS_CLIENT_CA", "SESSION_MEMORY", "MODEL", "LISTEN"  # The last is overruled.
    with Server(*LOOPBACK, env={f"SEQWIRE_{name}": "" for name in names}) as server:
        assert len(set(quotas(server))) == 1
    assert sorted(warnings_of(capfd)) == [
        "SEQWIRE_MODEL is empty, so it is ignored",
        "SEQWIRE_SESSION_MEMORY is empty, so it is ignored",
        "SEQWIRE_TLS_CLIENT_CA is empty, so it is ignored",
        "SEQWIRE_TOKENS is empty, so calls need no token",
    ]


def test_the_clients_token_variable_draws_a_warning_on_a_server_without_tokens(capfd):
    with Server(*LOOPBACK, env={"SEQWIRE_TOKEN": "first-0123456789abcdef"}):
        assert warnings_of(capfd) == [
            "SEQWIRE_TOKEN is for clients. Without --tokens, calls need no token"
        ]


def test_a_time_with_a_unit_is_refused_with_an_example():
    done = run_python(*SERVE, *LOOPBACK, "--grace", "30s", env={"COLUMNS": "300"})
    assert done.returncode == 2
    assert "'30s' is no number of seconds, such as 30" in done.stderr
