"""The names and paths of served models."""

import unicodedata

import numpy as np
import pytest

import seqwire
from helpers.processes import Server, run_python
from seqwire_server.model_names import find_model, is_model_name

LOOPBACK = "--listen", "127.0.0.1:0", "--backend", "cpu"
NAMES = ["語音", "हिन्दी", "ไทยใต้", "caf\u00e9", "vie\u0323\u0302t", "한국어"]


def save(address, path, width):
    with seqwire.connect(address) as gpu:
        seqwire.save(path, rnn=seqwire.Rnn(gpu, "gru", width, 4), head=seqwire.Linear(gpu, 4, 3))
    return path


def widths(server):
    with seqwire.connect(server.address) as gpu:
        return {name: model.input_size for name, model in gpu.info().models.items()}


@pytest.fixture(scope="module")
def multilingual(server, tmp_path_factory):
    """Each model's width is its place in NAMES, from 1."""
    folder = tmp_path_factory.mktemp("models")
    options = [
        f"--model={name}={save(server.address, folder / str(width), width)}"
        for width, name in enumerate(NAMES, 1)
    ]
    with Server(*LOOPBACK, *options) as running:
        yield running


def test_names_in_any_script_are_listed_as_given(multilingual):
    assert widths(multilingual) == {name: width for width, name in enumerate(NAMES, 1)}


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_a_name_is_found_composed_or_decomposed(multilingual, form):
    with seqwire.connect(multilingual.address) as gpu:
        for width, name in enumerate(NAMES, 1):
            with gpu.recognize(unicodedata.normalize(form, name)) as stream:
                stream.send(np.ones((2, width)))
                assert stream.finish().frames_seen == 2


def test_an_exact_spelling_wins():
    models = {"caf\u00e9": 1, "cafe\u0301": 2}
    assert [find_model(models, name) for name in [*models, "cafe"]] == [1, 2, None]


def test_the_length_of_a_name_does_not_depend_on_its_form():
    assert is_model_name("e\u0301" * 64)
    assert not any(map(is_model_name, ["", "e\u0301" * 65, "a b", "a/b", "a\n", "\udce9"]))


@pytest.mark.parametrize(("encoding", "shown"), [("utf-8", "語音"), ("ascii", r"\u8a9e\u97f3")])
def test_status_escapes_what_its_output_cannot_encode(server, tmp_path, encoding, shown):
    with Server(*LOOPBACK, f"--model=語音={save(server.address, tmp_path / 'm', 1)}") as running:
        command = "-m", "seqwire_server", "status", running.address
        done = run_python(*command, env={"PYTHONIOENCODING": encoding})
    assert done.returncode == 0, done.stderr
    assert f"models: {shown}\n" in done.stdout


def test_the_variable_holds_several_models_whose_paths_have_spaces(server, tmp_path):
    (folder := tmp_path / "My  models" / "lr=3 (v=2)").mkdir(parents=True)
    paths = folder / "a b", tmp_path / "plain", folder / "c"
    a, b, c = (save(server.address, path, width) for width, path in enumerate(paths, 1))
    env = {"SEQWIRE_MODEL": f" a={a} b={b}\n\tहिन्दी={c} "}
    with Server(*LOOPBACK, env=env) as running:
        assert widths(running) == {"a": 1, "b": 2, "हिन्दी": 3}


def test_the_option_holds_one_model_and_overrules_the_variable(server, tmp_path):
    path = save(server.address, tmp_path / "a b=c", 1)
    with Server(*LOOPBACK, f"--model=a={path}", env={"SEQWIRE_MODEL": "d=missing"}) as running:
        assert widths(running) == {"a": 1}
