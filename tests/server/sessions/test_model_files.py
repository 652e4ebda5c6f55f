"""What `seqwire serve --model` refuses at start-up, and why."""

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import seqwire
from helpers.processes import SERVE, run_python
from seqwire_server.sessions.models import read_checkpoint


def save(gpu, path, width=4, metadata=None, extra=None, **options):
    parts = {"rnn": seqwire.Rnn(gpu, "gru", 3, 4, **options), "head": seqwire.Linear(gpu, width, 5)}
    seqwire.save(path, metadata=metadata, **parts, **(extra or {}))


def rewrite(path, change):
    with safetensors.safe_open(path, "np") as file:
        header = file.metadata()
    arrays = safetensors.numpy.load_file(path)
    change(arrays, header)
    safetensors.numpy.save_file(arrays, path, header)


@pytest.mark.parametrize(
    ("reason", "damage"),
    [
        ("8, which rnn gives", lambda gpu, path: save(gpu, path, bidirectional=True)),
        (
            "len(tokens) is 2",
            lambda gpu, path: save(gpu, path, metadata={"transcription": {"tokens": "-a"}}),
        ),
        ("head.in_features is 8", lambda gpu, path: save(gpu, path, 8)),
        ("blank", lambda gpu, path: save(gpu, path, metadata={"blank": 5})),
        ("Rnn and Linear layers", lambda gpu, path: seqwire.save(path)),
        (
            "first (embedding)",
            lambda gpu, path: save(gpu, path, extra={"first": seqwire.Embedding(gpu, 2, 3)}),
        ),
        ("damaged", lambda gpu, path: path.write_bytes(path.read_bytes()[:-1])),
        ("unreadable", lambda gpu, path: path.unlink()),
        ("head.bias is missing", lambda _, path: rewrite(path, lambda a, _: a.pop("head.bias"))),
        (
            "head.bias is not finite",
            lambda _, path: rewrite(path, lambda a, _: a["head.bias"].fill(np.nan)),
        ),
        (
            "head.bias.shape",
            lambda _, path: rewrite(path, lambda a, _: a.update({"head.bias": np.ones(4)})),
        ),
        (
            "plain safetensors",
            lambda _, path: rewrite(path, lambda _, h: h.pop("seqwire.format_version")),
        ),
        (
            "damaged",
            lambda _, path: rewrite(path, lambda _, h: h.update({"seqwire.parts": '{"a": 1}'})),
        ),
    ],
)
def test_a_file_is_refused_with_its_name_and_the_reason(gpu, tmp_path, reason, damage):
    save(gpu, path := tmp_path / "model")
    assert read_checkpoint(path).layers[-1].outputs == 5
    damage(gpu, path)
    with pytest.raises(seqwire.SeqwireError) as caught:
        read_checkpoint(path)
    assert reason in str(caught.value)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize(
    ("reason", "given"),
    [("head.in_features", ["a={}"]), ("NAME=PATH", ["{}"]), ("two models", ["a={}", "a={}"])],
)
def test_the_server_does_not_start(gpu, tmp_path, reason, given):
    save(gpu, tmp_path / "model", 8)
    options = [part for each in given for part in ("--model", each.format(tmp_path / "model"))]
    done = run_python(*SERVE, "--listen", "127.0.0.1:0", *options, env={"COLUMNS": "500"})
    assert done.returncode != 0
    assert reason in done.stderr
    assert "Traceback" not in done.stderr
