"""The command where the `server` extra's modules cannot be imported."""

import pytest

from helpers.processes import after, run_python

THIN = """
    import sys
    extra = "grpc_health", "grpc_reflection", "ml_dtypes", "prometheus_client"
    sys.modules.update(dict.fromkeys([*extra, "seqwire_server.transport", "torch", "typer"]))
"""


def test_status_describes_a_server(server):
    done = run_python(*after(THIN, "status"), server.address)
    assert done.returncode == 0, done.stderr
    assert "health   SERVING\nversion" in done.stdout


@pytest.mark.parametrize("command", ["--help", "serve", "status", "export", "transcribe"])
def test_help_is_shown(command):
    done = run_python(*after(THIN, command), "--help")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("usage: seqwire")
