"""examples/digits.py, on speakers who whistle each digit at a pitch of its own."""

import contextlib
import itertools
import re
import wave

import numpy as np
import pytest

import seqwire
from digit_features import SAMPLE_RATE, WIDTH, Filterbank, to_rows
from digit_strings import Corpus
from g2p import edit_distance
from helpers.pages import block
from helpers.processes import ROOT, Server, python, run_python

EXAMPLE = ROOT / "examples" / "digits.py"
PITCHES = {1: 300, 4: 1100, 9: 3000}
VOLUMES = {"ann": 700, "bob": 1000}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Packed from wave files by the script in the documentation."""
    folder = tmp_path_factory.mktemp("digits")
    (folder / "recordings").mkdir()
    time = np.arange(1200) / SAMPLE_RATE
    for digit, speaker, take in itertools.product(PITCHES, VOLUMES, range(7)):
        whistle = np.sin(2 * np.pi * PITCHES[digit] * time) * np.hanning(len(time))
        with wave.open(str(folder / "recordings" / f"{digit}_{speaker}_{take}.wav"), "w") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes((VOLUMES[speaker] * whistle).astype("<i2").tobytes())
    with contextlib.chdir(folder):
        done = run_python("-c", block("docs/examples.md", "python"))
    assert done.returncode == 0, done.stderr
    return folder / "fsdd.npz"


def test_it_learns_aligns_saves_and_streams(server, backend, gpu, data, tmp_path):
    done = run_python(
        EXAMPLE, data, "--recipe", "cpu", "--steps", 70, "--batch", 4,
        "--save", tmp_path / "model", env={"SEQWIRE_ADDRESS": server.address},
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    assert "12 recordings to learn from" in done.stdout
    errors = re.search(r"on takes 0 to 4: .* \((\d+) of 30\)", done.stdout)
    assert int(errors[1]) <= 3
    assert re.search(r"on bob, left out of training: .* \(\d+ of 21\)", done.stdout)
    path = re.search(r"^-*[149][-149]+$", done.stdout, re.M)[0]
    spans = re.findall(r"^(\d) at ([\d.]+) s", done.stdout, re.M)
    assert spans == [(run[1], f"{run.start() * 0.03:.2f}") for run in re.finditer(r"(\d)\1*", path)]

    rnn = seqwire.Rnn(gpu, "gru", WIDTH, 128, num_layers=2)
    metadata = seqwire.load(tmp_path / "model", rnn=rnn, head=seqwire.Linear(gpu, 128, 11))
    assert metadata["symbols"] == list("-0123456789")

    options = "--listen", "127.0.0.1:0", "--backend", backend, "--model", f"d={tmp_path / 'model'}"
    with Server(*options) as serving:
        env, corpus = {"SEQWIRE_ADDRESS": serving.address}, Corpus(data)
        played = run_python(EXAMPLE, data, "--stream", "d", env=env).stdout.split("saying ")[1:]
        said = [each.split()[0] for each in played]
        heard = ["".join(re.findall(r"^(\d) at", each, re.M)) for each in played]
        assert len(said) == 3
        assert sum(map(edit_distance, heard, said)) <= int(errors[1])

        samples = next(corpus.utterances(corpus.take < 5)).samples
        with python(EXAMPLE, "-", "--stream", "d", env=env) as listener:
            listener.stdin.buffer.write((samples * 32768).round().astype("<i2").tobytes())
            listener.stdin.flush()
            assert listener.stdout.readline()[0] == heard[0][0]  # While its input is still open.


def test_only_the_chosen_recordings_are_used(data):
    corpus = Corpus(data)
    chosen = (corpus.digit == 4) & (corpus.take < 3)
    assert "".join(each.digits for each in corpus.utterances(chosen)) == "444444"
    batches = corpus.batches(chosen, 50)
    assert all((next(batches).digits == 4).all() for _ in range(5))


def test_features_are_the_same_however_the_audio_is_cut(rng):
    samples = rng.normal(0, 0.1, SAMPLE_RATE)
    live = Filterbank()
    pieces = [to_rows(live.accept(piece)) for piece in np.split(samples, [0, 1, 500, 500, 4321])]
    whole = to_rows(Filterbank().accept(samples))
    assert whole.shape == (32, WIDTH)
    np.testing.assert_allclose(np.concatenate(pieces), whole, atol=1e-5)


def test_mistakes_are_explained(data):
    assert "there are ann, bob" in run_python(EXAMPLE, data, "--leave-out", "eve").stderr
    assert "cannot read recordings" in run_python(EXAMPLE, EXAMPLE).stderr
