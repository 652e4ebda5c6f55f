"""Child processes that run the code of this checkout, whether or not it is installed."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SERVE = ("-m", "seqwire_server", "serve")
PATIENCE_SECONDS = 60  # Tells a hang from a slow machine. It is no speed target.


@contextlib.contextmanager
def python(*arguments, env=None, stderr=None, prefix=()):
    """Start Python with none of the user's seqwire settings, and see that it ends."""
    inherited = {key: os.environ[key] for key in os.environ if not key.startswith("SEQWIRE_")}
    path = [str(ROOT / "client"), str(ROOT / "server"), os.environ.get("PYTHONPATH")]
    own = {"PYTHONPATH": os.pathsep.join(filter(None, path)), "OPENBLAS_NUM_THREADS": "1"}
    own["OMP_NUM_THREADS"] = "1"  # PyTorch's idle threads would take the server's cores.
    with subprocess.Popen(
        [*prefix, sys.executable, *map(str, arguments)],
        env=inherited | own | (env or {}),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def run_python(*arguments, env=None, timeout=PATIENCE_SECONDS):
    with python(*arguments, env=env, stderr=subprocess.PIPE) as process:
        stdout, stderr = process.communicate(timeout=timeout)
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def after(prelude, command="serve"):
    """As SERVE or another command, but some Python runs first."""
    main = "from seqwire_cli.main import main; main()"
    return "-c", f"{textwrap.dedent(prelude)}\n{main}", command


class Server(contextlib.ExitStack):
    """`seqwire serve` with those options, ready for clients. Its log is the test's stderr."""

    def __init__(self, *options, env=None, prelude=None):
        """`prelude` is Python that the server's process runs first."""
        super().__init__()
        self._start = python(*(after(prelude) if prelude else SERVE), *options, env=env)

    def __enter__(self):
        with contextlib.ExitStack() as starting:
            self.process = starting.enter_context(self._start)
            line = self.process.stdout.readline()
            if not line.startswith("listening on "):
                pytest.fail("the server did not start; see the captured stderr", pytrace=False)
            self.address = line.removeprefix("listening on ").strip()
            self.push(starting.pop_all())
        return self


def eventually(condition, seconds=PATIENCE_SECONDS):
    """Whether something that another process or thread does comes true."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True
