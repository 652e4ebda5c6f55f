"""Checkpoints on whole utterances, against the same layers in PyTorch."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import seqwire
from helpers.served import CLASSES, FEATURES, utterance

TOKENS = ["a", "b", "|", "<blank>", "c", "d"]


def stack():
    torch.manual_seed(0)
    layers = {
        "input": torch.nn.Linear(FEATURES, 7),
        "lower": torch.nn.LSTM(7, 8, num_layers=2, bidirectional=True),
        "upper": torch.nn.GRU(16, 9, bidirectional=True),
        "head": torch.nn.Linear(18, CLASSES, bias=False),
    }
    for parameter in itertools.chain(*(layer.parameters() for layer in layers.values())):
        parameter.data *= 4 if parameter.ndim == 2 else 0.1
    return {name: layer.double().requires_grad_(False) for name, layer in layers.items()}


def labels(frames):
    """Each with its first frame."""
    x = torch.tensor(frames).double()
    for layer in stack().values():
        x = layer(x) if isinstance(layer, torch.nn.Linear) else layer(x)[0]
    path = x.argmax(1).tolist()
    return [(c, at) for at, c in enumerate(path) if c != 3 and [c] != path[at - 1 : at]]


@pytest.fixture(scope="module")
def served(server, backend, tmp_path_factory):
    paths = {name: tmp_path_factory.mktemp("saved") / name for name in ("numbers", "letters")}
    with seqwire.connect(server.address) as gpu:
        wide = {"dtype": "float64"}
        parts = {
            "input": seqwire.Linear(gpu, FEATURES, 7, **wide),
            "lower": seqwire.Rnn(gpu, "lstm", 7, 8, num_layers=2, bidirectional=True, **wide),
            "upper": seqwire.Rnn(gpu, "gru", 16, 9, bidirectional=True, **wide),
            "head": seqwire.Linear(gpu, 18, CLASSES, bias=False, **wide),
        }
        for name, layer in stack().items():
            parts[name].load_state_dict(layer.state_dict())
        seqwire.save(paths["numbers"], metadata={"blank": 3}, **parts)
        own = {"tokens": TOKENS, "frame_seconds": 0.04}
        seqwire.save(paths["letters"], metadata={"blank": 3, "transcription": own}, **parts)
    with seqwire.local(backend, models=paths) as session:
        yield session


def test_utterances_that_share_batches_get_pytorchs_labels(served, rng):
    utterances = [utterance(rng, frames) for frames in [1, 100, 101, 3100, *rng.integers(2, 99, 8)]]
    with ThreadPoolExecutor(len(utterances)) as pool:
        results = list(pool.map(served.model("numbers").transcribe, utterances))
    for frames, segments in zip(utterances, results, strict=True):
        got = [(int(w.text), round(w.start / 0.01)) for each in segments for w in each.words]
        assert got == labels(frames)
    assert len(labels(utterances[3])) > 300


def test_its_own_tokens_spell_words(served, rng):
    frames, model = utterance(rng, 200), served.model("letters")
    assert model.info == seqwire.ModelInfo(FEATURES, CLASSES, 3, frame_seconds=0.04, live=False)
    wanted = "".join(TOKENS[label] for label, _ in labels(frames)).replace("|", " ").split()
    assert [word.text for each in model.transcribe(frames) for word in each.words] == wanted
    assert model.transcribe(np.zeros((0, FEATURES))) == []


@pytest.mark.parametrize(
    ("reason", "given"),
    [
        ("takes features", "talk.wav"),
        (r"\(frames, 5\)", np.zeros((3, 4))),
        ("at most 65,536 frames", np.zeros((65_537, FEATURES))),
        (r"features\[1\]\[4\] is inf", [[0] * 5, [0, 0, 0, 0, 1e300]]),
    ],
)
def test_a_mistake_is_named(served, reason, given):
    with pytest.raises(seqwire.InvalidArgumentError, match=reason):
        served.model("numbers").transcribe(given)
