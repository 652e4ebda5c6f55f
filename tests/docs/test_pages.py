"""The complete examples in the documentation do what it says."""

import gzip
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from google.protobuf import text_format

import seqwire
from helpers.compare import assert_same
from helpers.pages import block, blocks
from helpers.processes import PATIENCE_SECONDS, ROOT, run_python
from helpers.wire import RawSession
from seqwire.v1.compute_pb2 import SessionRequest


def test_the_readme_learns_its_labels(server):
    done = run_python("-c", block("README.md", "python"), env={"SEQWIRE_ADDRESS": server.address})
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == "[[8, 5, 12, 12, 15], [8, 9]]"


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("matrices", ["[2 0 1 2]"]),
        ("operations", ["2"]),
        ("programs", ["12.0", "0.0", "36.0"]),
        ("asyncio", ["[0.0, 3.0, 6.0]"]),
        ("pytorch-device", ["[8, 5, 12, 12, 15]"]),
        ("pytorch", ["True", "[8, 5, 12, 12, 15]"]),
    ],
)
def test_a_page_prints_what_it_says(server, page, printed):
    program = block(f"docs/{page}.md", "python")
    done = run_python("-c", program, env={"SEQWIRE_ADDRESS": server.address})
    assert done.stdout.splitlines() == printed, done.stderr


def test_the_onnx_page_prints_what_it_says(server, empty_folder):
    done = run_python(
        "-c", block("docs/onnx.md", "python"), env={"SEQWIRE_ADDRESS": server.address}
    )
    assert done.stdout.splitlines() == ["('batch', 40, 'frames')", "(8, 29, 98)"], done.stderr


def test_the_kaldi_page_reads_what_it_writes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    files, command = blocks("docs/kaldi-files.md", "python")
    exec(files, names := {})
    assert capsys.readouterr().out.splitlines() == ["utt1 (200, 40)", "utt2 (150, 40)"]
    Path("feats.ark.gz").write_bytes(gzip.compress(Path("feats.ark").read_bytes()))
    exec(command, names)
    assert [key for key, _ in names["table"]] == ["utt1", "utt2"]


def test_the_checkpoint_page_loads_what_it_saves(gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rnn, head = seqwire.Rnn(gpu, "lstm", 2, 3), seqwire.Linear(gpu, 3, 2)
    names = {"seqwire": seqwire, "rnn": rnn, "head": head, "adam": seqwire.Adam([rnn, head])}
    exec(block("docs/checkpoints.md", "python"), names)
    assert names["metadata"] == {"epoch": 3}
    seqwire.load("model.safetensors", head=(other := seqwire.Linear(gpu, 3, 2)))
    assert_same(other.state_dict(), head.state_dict())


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


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def anchors(page):
    """Those that GitHub gives a page's headings. It numbers the repeats."""
    titles = re.findall(r"^#+ (.*)", re.sub(r"\]\(.*?\)", "", prose(page)), re.M)
    slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    return {f"{slug}-{n}" if n else slug for slug in slugs for n in range(slugs.count(slug))}


def test_every_relative_link_resolves():
    links = [
        (page, link)
        for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
        for link in re.findall(
            r'(?:\]\(|\b(?:src|href)="|^\[[^]]+\]: )([^\s)"]+)',
            re.sub(r"`[^`]*`", "", prose(page)),
            re.M,
        )
        if not re.match(r"\w+:", link)
    ]

    def resolves(page, link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert links
    assert [f"{page.name}: {link}" for page, link in links if not resolves(page, link)] == []
