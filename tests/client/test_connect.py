"""Getting a session, and how it ends with its process."""

import os
import signal
import socket
import tempfile
import textwrap
from pathlib import Path
from urllib.parse import unquote

import pytest

import seqwire
from helpers.processes import PATIENCE_SECONDS, SERVE, Server, eventually, python, run_python
from seqwire_server.private import MAX_SOCKET_PATH_BYTES


@pytest.fixture
def port():
    """A socket of our own that refuses connections until it listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved


def address_of(port):
    return "{}:{}".format(*port.getsockname())


def run_client(server, script, env=None):
    opening = f"import os, sys, seqwire\ngpu = seqwire.connect({server.address!r})\n"
    done = run_python("-c", opening + textwrap.dedent(script), env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("listening", [False, True], ids=["refusing", "silent"])
def test_without_a_server_connect_says_how_to_start_one(port, listening):
    if listening:
        port.listen()
    with pytest.raises(seqwire.UnavailableError, match="seqwire serve") as caught:
        seqwire.connect(address_of(port), timeout=0.3)
    assert address_of(port) in str(caught.value)


def test_connect_waits_for_a_server_that_is_starting(tmp_path_factory):
    address = f"unix:{tmp_path_factory.mktemp('late')}/s"
    with (
        python(*SERVE, "--listen", address, "--backend", "cpu"),
        seqwire.connect(address, timeout=PATIENCE_SECONDS) as gpu,
    ):
        assert gpu.info().backend == "cpu"


def test_the_address_comes_from_the_environment(server, monkeypatch):
    monkeypatch.setenv("SEQWIRE_ADDRESS", server.address)
    with seqwire.connect() as gpu:
        assert server.address in repr(gpu)


def test_a_proxy_in_the_environment_is_ignored(server, port):
    env = dict.fromkeys(["http_proxy", "https_proxy", "grpc_proxy"], f"http://{address_of(port)}")
    env |= {"no_proxy": "", "no_grpc_proxy": ""}
    assert run_client(server, "print(gpu.tensor(5).item())", env) == "5"


def test_a_forked_child_is_refused_and_the_parent_carries_on(server):
    script = """
        tensor = gpu.tensor(5)
        gpu.sync()
        if os.fork() == 0:
            try:
                tensor.item()
            except seqwire.SessionLostError as error:
                print("parent process" in str(error), flush=True)
            del tensor
            gpu.close()
            os._exit(0)
        os.wait()
        print(tensor.item())
    """
    assert run_client(server, script).split() == ["True", "5"]


def test_a_read_that_is_pending_at_a_fork_fails_in_the_child_alone():
    script = """
        import concurrent.futures, signal
        server, parent = int(os.environ["SERVER"]), os.getpid()
        tensor = gpu.tensor(5)
        (arrived := tensor.fetch()).result()
        os.kill(server, signal.SIGSTOP)
        pending = tensor.fetch()
        pending.add_done_callback(lambda _: os.getpid() == parent or print("callback", flush=True))
        if os.fork() == 0:
            signal.alarm(30)
            concurrent.futures.wait([pending])
            try:
                pending.result()
            except seqwire.SessionLostError as error:
                print("parent process" in str(error), arrived.result(), flush=True)
            os._exit(0)
        os.wait()
        os.kill(server, signal.SIGCONT)
        print(pending.result())
    """
    with Server("--listen", "127.0.0.1:0", "--backend", "cpu") as server:
        printed = run_client(server, script, {"SERVER": str(server.process.pid)})
    assert printed.split() == ["True", "5", "5"]


def test_a_client_that_never_closes_still_exits(server):
    assert run_client(server, "reading = gpu.zeros(2**22).fetch(); print('done')") == "done"


def test_the_client_imports_nothing_heavy(server):
    script = """
        seqwire.Ctc(gpu, dtype="bfloat16").loss([[[0.0, 0.0]]], [[1]]).grad.numpy()
        print(*sys.modules)
    """
    imported = {name.partition(".")[0] for name in run_client(server, script).split()}
    assert "seqwire" in imported
    assert not imported & {"seqwire_cli", "seqwire_server", "cupy", "ml_dtypes", "nvmath", "torch"}


def test_names_load_when_they_are_first_needed():
    script = "import sys, seqwire; print('seqwire._matrix' in sys.modules, seqwire.Matrix.__name__)"
    assert run_python("-c", script).stdout.split() == ["False", "Matrix"]


def test_threads_may_need_names_at_the_same_moment():
    script = """if True:
        import threading, time, seqwire
        from concurrent.futures import ThreadPoolExecutor
        from importlib.machinery import SourceFileLoader

        get_code, loading = SourceFileLoader.get_code, threading.Event()

        def slowly(loader, name):
            if name in ("seqwire._matrix", "seqwire._shared.operations"):
                loading.set()
                time.sleep(0.2)
            return get_code(loader, name)

        SourceFileLoader.get_code = slowly
        with ThreadPoolExecutor(5) as pool:
            found = [pool.submit(getattr, seqwire, "Session")]
            loading.wait()
            names = "Vector", "Ctc", "aio", "kaldi"
            found += [pool.submit(getattr, seqwire, name) for name in names]
        print(*(each.result().__name__ for each in found))
    """
    assert run_python("-c", script).stdout == "Session Vector Ctc seqwire.aio seqwire.kaldi\n"


def test_every_public_name_loads():
    assert all(getattr(seqwire, name) for name in seqwire.__all__)
    origins = [getattr(getattr(seqwire, name), "__module__", "") for name in seqwire.__all__]
    assert not [origin for origin in origins if "pb2" in origin]
    assert set(seqwire.__all__) <= set(dir(seqwire))
    assert not hasattr(seqwire, "Resource")


def test_a_session_is_lost_with_its_server():
    with (
        Server("--listen", "127.0.0.1:0", "--backend", "cpu", "--lease", 0) as server,
        seqwire.connect(server.address) as gpu,
    ):
        tensor = gpu.tensor(5)
        server.process.send_signal(signal.SIGSTOP)
        os.waitpid(server.process.pid, os.WUNTRACED)
        waiting = tensor.fetch()
        server.process.kill()
        for call in [waiting.result, tensor.item]:
            with pytest.raises(seqwire.SessionLostError, match=server.address):
                call()


def test_local_serves_until_it_is_closed(backend, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(folder := tmp_path_factory.mktemp("local")))
    with seqwire.local(backend) as gpu:
        assert (gpu.info().backend, (gpu.tensor(2.0) * 3).item()) == (backend, 6)
        [own] = folder.glob("seqwire-*")
        assert own.stat().st_mode & 0o077 == 0
    assert not own.exists()


def socket_folder(gpu):
    return Path(unquote(gpu._link.address, errors="surrogateescape").removeprefix("unix:")).parent


@pytest.mark.parametrize(
    ("name", "usable"),
    [
        *((name, True) for name in ["a#b", "a%41", "a?b", "a b", "a\nb", "一時", "\udce9"]),
        ("a,b", False),
        pytest.param("x" * 120, False, id="long"),
    ],
)
def test_local_starts_with_any_temporary_folder(name, usable, monkeypatch):
    with tempfile.TemporaryDirectory() as parent:  # Those of pytest may be too long themselves.
        (folder := Path(parent, name)).mkdir()
        monkeypatch.setenv("TMPDIR", str(folder))
        with seqwire.local("cpu") as gpu:
            assert gpu.tensor(5).item() == 5
            own = socket_folder(gpu)
            assert own.parent == (folder if usable else Path("/tmp"))
            assert own.stat().st_mode & 0o077 == 0
        assert not own.exists()


@pytest.mark.parametrize(
    ("spare", "letter"), [(2, "x"), (1, "x"), (0, "x"), (0, "#"), (-1, "x"), (-2, "x")]
)
def test_local_starts_with_a_socket_path_near_the_limit(spare, letter, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as parent:
        room = MAX_SOCKET_PATH_BYTES - len(f"{parent}//seqwire-12345678/socket")
        (folder := Path(parent, letter * (room - spare))).mkdir()
        monkeypatch.setenv("TMPDIR", str(folder))
        with seqwire.local("cpu") as gpu:
            assert gpu.tensor(5).item() == 5
            assert socket_folder(gpu).parent == (folder if spare >= 0 else Path("/tmp"))


def test_local_starts_with_a_temporary_folder_after_two_slashes(monkeypatch):
    monkeypatch.setenv("TMPDIR", "//tmp")
    with seqwire.local("cpu") as gpu:
        assert gpu.tensor(5).item() == 5


def test_local_stops_when_its_parent_is_killed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    script = "import seqwire; gpu = seqwire.local('cpu'); print(flush=True); input()"
    with python("-c", script, env={"TMPDIR": str(folder)}) as parent:
        parent.stdout.readline()
        [own] = folder.glob("seqwire-*")
        parent.kill()
        assert eventually(lambda: not own.exists())


def test_local_says_why_it_cannot_start(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(seqwire.UnavailableError, match=r"did not start.*(CUDA|GPU)"):
        seqwire.local("cuda")
