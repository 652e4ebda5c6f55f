"""The server under test, on loopback, perhaps under a tool such as compute-sanitizer."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import seqwire
from helpers.processes import PATIENCE_SECONDS, python

# Room for cuDNN's scratch, but not for 2**24 elements, the least of the fuzzer's vast sizes.
OPTIONS = ("--listen", "127.0.0.1:0", "--session-memory", "30MiB", "--lease", "1")

MODEL, FEATURES = "small", 3

_PROGRAM = Path(__file__).with_name("serve.py")


class Server(contextlib.ExitStack):
    def __init__(self, backend, prefix=()):
        super().__init__()
        model = Path(self.enter_context(tempfile.TemporaryDirectory())) / "model"
        with seqwire.local("cpu") as gpu:
            gpu.seed(0)
            rnn, head = seqwire.Rnn(gpu, "lstm", FEATURES, 8), seqwire.Linear(gpu, 8, 5)
            seqwire.save(model, rnn=rnn, head=head)
        command = _PROGRAM, "serve", *OPTIONS, "--backend", backend, "--model", f"{MODEL}={model}"
        start = python(*command, stderr=subprocess.STDOUT, prefix=prefix)
        self._process = self.enter_context(start)
        self._pid = int(self._await("pid "))
        self.callback(self._signal, signal.SIGKILL)
        self.address = self._await("listening on ")
        self._echo = threading.Thread(target=self._pass_on_warnings)
        self._echo.start()
        self.callback(self._echo.join, PATIENCE_SECONDS)  # Before its pipe is closed.
        self.callback(self._signal, signal.SIGKILL)

    def peak_bytes(self):
        status = Path(f"/proc/{self._pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10

    def stop(self):
        """Return the exit status, which under a prefix is that tool's verdict."""
        self._process.stdin.close()
        self._echo.join(PATIENCE_SECONDS)
        return self._process.wait(PATIENCE_SECONDS)

    def _pass_on_warnings(self):
        sys.stderr.writelines(line for line in self._process.stdout if '"info"' not in line)

    def _signal(self, number):
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, number)

    def _await(self, start):
        for line in self._process.stdout:
            if line.startswith(start):
                return line.removeprefix(start).strip()
            sys.stderr.write(line)
        raise RuntimeError("the server did not start")
