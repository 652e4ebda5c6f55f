"""The client and the command in a Python that lacks what Windows lacks."""

import pytest

from helpers.pages import block
from helpers.processes import run_python

# Libraries load first, since they would look for what only Windows has.
AS_ON_WINDOWS = """
import asyncio, os, shutil, signal, socket, subprocess, sys, zoneinfo
import grpc, numpy

sys.platform = "win32"
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
del os.fork, os.getuid, os.register_at_fork, os.sysconf, signal.SIGKILL, socket.AF_UNIX
"""
COMMAND = "from seqwire_cli.main import main; main()"


def on_windows(program, *arguments, **env):
    return run_python("-c", AS_ON_WINDOWS + program, *arguments, env=env)


def test_the_readme_learns_its_labels(server):
    done = on_windows(block("README.md", "python"), SEQWIRE_ADDRESS=server.address)
    assert done.stdout.endswith("[[8, 5, 12, 12, 15], [8, 9]]\n"), done.stderr


def test_status_describes_a_server(server):
    done = on_windows(COMMAND, "status", server.address)
    assert done.returncode == 0, done.stderr
    assert "health   SERVING\nversion" in done.stdout


@pytest.mark.parametrize("command", [[], ["serve"], ["status"]], ids=str)
def test_help_is_shown(command):
    done = on_windows(COMMAND, *command, "--help", PYTHONIOENCODING="cp1252")
    assert done.returncode == 0, done.stderr
    assert "usage: seqwire" in done.stdout


@pytest.mark.parametrize(
    "prelude", ["", "sys.modules['grpc_health'] = None\n"], ids=["extra", "bare"]
)
def test_serve_says_that_the_server_needs_linux(prelude):
    done = on_windows(prelude + COMMAND, "serve", "--listen", "127.0.0.1:0")
    assert done.returncode == 1
    assert done.stderr.startswith("seqwire: the server needs Linux")
    assert "extra" not in done.stderr


def test_local_says_that_the_server_needs_linux():
    done = on_windows("import seqwire; seqwire.local('cpu')")
    assert "UnavailableError: local: the server needs Linux" in done.stderr
