"""The tutorial's blocks, run as one program, print what their comments say."""

import re

from helpers.processes import ROOT, run_python


def test_the_tutorial_prints_what_it_says(server, tmp_path, monkeypatch):
    page = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    program = "".join(re.findall("```python\n(.*?)```", page, re.S))
    monkeypatch.chdir(tmp_path)
    done = run_python("-c", program, env={"SEQWIRE_ADDRESS": server.address})
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == re.findall(r"print\(.*  # (.*)", program)
