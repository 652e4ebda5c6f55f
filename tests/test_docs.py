"""The complete examples in the documentation do what it says."""

import json
import re
import shlex
import shutil
import subprocess

import pytest
from google.protobuf import text_format

from processes import PATIENCE_SECONDS, ROOT, run_python
from seqwire.v1.compute_pb2 import SessionRequest
from wire import RawSession


def block(page, language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)[1]


def test_the_readme_learns_its_labels(server):
    done = run_python("-c", block("README.md", "python"), env={"SEQWIRE_ADDRESS": server.address})
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == "[[8, 5, 12, 12, 15], [8, 9]]"


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("matrices", ["[2 0 1 2]"]),
        ("programs", ["12.0", "0.0", "36.0"]),
        ("asyncio", ["[0.0, 3.0, 6.0]"]),
        ("pytorch", ["True", "[8, 5, 12, 12, 15]"]),
    ],
)
def test_a_page_prints_what_it_says(server, page, printed):
    program = block(f"docs/{page}.md", "python")
    done = run_python("-c", program, env={"SEQWIRE_ADDRESS": server.address})
    assert done.stdout.splitlines() == printed, done.stderr


def test_the_protocol_page_squares_two(server):
    request = text_format.Parse(block("docs/protocol.md", "textproto"), SessionRequest())
    with RawSession(server.address) as raw:
        assert raw.ask(*request.commands).read_chunk.data == b"\0\0\x80@"  # 4.0


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on PATH")
def test_the_grpcurl_call_prints_what_the_page_shows(server):
    command = shlex.split(block("docs/protocol.md", "sh"))
    command[command.index("localhost:50051")] = server.address
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False
    )
    assert done.returncode == 0, done.stderr
    shown = json.loads(block("docs/protocol.md", "json"))
    close = {name: pytest.approx(values, rel=1e-5) for name, values in shown.items()}
    assert json.loads(done.stdout) == close
