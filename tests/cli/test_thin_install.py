"""The command where the `server` extra's modules cannot be imported."""

import textwrap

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


def test_opening_a_graph_names_its_extra(server):
    script = f"""
        import sys, seqwire
        sys.modules["onnx"] = None
        seqwire.Model(seqwire.connect({server.address!r}), "model.onnx")
    """
    done = run_python("-c", textwrap.dedent(script))
    assert done.stderr.endswith("In seqwire's clone, run: pip install '.[onnx]'\n")


def test_reading_the_options_loads_no_session():
    loaded = set(
        run_python("-c", "import sys, seqwire_cli.main; print(*sys.modules)").stdout.split()
    )
    assert "seqwire_cli.transcribe" in loaded
    assert not loaded & {
        "seqwire._session",
        "seqwire._tensor",
        "seqwire.text",
        "av",
        "onnx",
        "tqdm",
    }


@pytest.mark.parametrize("command", ["--help", "serve", "status", "export", "transcribe"])
def test_help_is_shown(command):
    done = run_python(*after(THIN, command), "--help")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("usage: seqwire")
