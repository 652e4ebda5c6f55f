import shutil

import pytest

import seqwire
from helpers.acoustic import HAS_PARAKEET, Tiny, local, parakeet, wav2vec2
from helpers.ngrams import write_arpa
from helpers.processes import Server


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    parent, kinds = tmp_path_factory.mktemp("models"), [wav2vec2, local, *[parakeet] * HAS_PARAKEET]
    return {make.__name__: Tiny(parent / make.__name__, make) for make in kinds}


@pytest.fixture(scope="session")
def with_lm(tiny, tmp_path_factory):
    folder = shutil.copytree(tiny["local"].folder, tmp_path_factory.mktemp("lm") / "model")
    write_arpa(folder / "words.arpa", seed=0)
    return folder


@pytest.fixture(scope="session")
def speech_server(backend, tiny, with_lm):
    folders = {name: each.folder for name, each in tiny.items()} | {"with_lm": with_lm}
    models = [f"--model={name}={folder}" for name, folder in folders.items()]
    with Server("--listen", "127.0.0.1:0", "--backend", backend, *models) as running:
        yield running


@pytest.fixture
def speech(speech_server):
    with seqwire.connect(speech_server.address) as session:
        yield session
