"""A stop does not wait for work, and is not lost."""

import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import seqwire
from helpers.processes import PATIENCE_SECONDS, Server, eventually, python
from helpers.wire import health_of

LOOPBACK = "--listen", "127.0.0.1:0", "--backend", "cpu"

# As one long call into NumPy or CUDA, a search never ends or pauses.
STUCK = """
    import threading
    from seqwire_server.backends.cpu import CpuBackend

    def ctc_search(*_):
        print(flush=True)
        threading.Event().wait()

    def when_full(self, _):
        self.ctc_search = ctc_search

    CpuBackend.when_full = when_full
"""


@pytest.mark.parametrize(
    ("grace", "signals"),
    [(0.2, ["SIGTERM"]), (3600, ["SIGTERM", "SIGTERM"]), (3600, ["SIGINT"])],
)
def test_work_that_cannot_pause_does_not_hold_the_server(grace, signals):
    with Server(*LOOPBACK, "--grace", grace, prelude=STUCK) as server, ThreadPoolExecutor() as pool:
        gpu = seqwire.connect(server.address)
        result = pool.submit(seqwire.Ctc(gpu).decode, [[[0.0, 1.0]]], beam=2)
        server.process.stdout.readline()
        for count, name in enumerate(signals):
            assert not count or eventually(lambda: health_of(server.address) == "NOT_SERVING")
            server.process.send_signal(getattr(signal, name))
        assert server.process.wait(PATIENCE_SECONDS) == 0
        assert "the server was stopped" in str(result.exception(PATIENCE_SECONDS))


def test_the_first_process_of_a_container_stops_during_its_imports():
    prefix = "unshare", "--map-root-user", "--pid", "--kill-child"
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("this user cannot make a namespace of processes")
    script = "import os, seqwire_cli; print(os.getpid(), flush=True); input()"
    with python("-c", script, prefix=prefix) as outer:
        assert outer.stdout.readline() == "1\n"
        first = Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text()
        os.kill(int(first), signal.SIGTERM)
        assert outer.wait(PATIENCE_SECONDS) == 128 + signal.SIGTERM
