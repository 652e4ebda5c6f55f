"""Scores of speech with their texts: real ones, and ones that are made from a text."""

import json
import string
from typing import NamedTuple

import numpy as np
import pytest

from helpers.processes import ROOT
from helpers.reference import SHARED, absent

SPEECH = SHARED / "speech"
CHARACTERS = ["<pad>", "|", "'", *string.ascii_uppercase]
FRAME_SECONDS = 0.02


class Clips(NamedTuple):
    """Each clip's logits or log-probabilities, float32 [frames, classes], and its text."""

    scores: list
    texts: list
    tokens: list
    blank: int
    frame_seconds: float


def prompts():
    """wav2vec2's logits for 94 telephone prompts. Skips the test where they are absent."""
    if not SPEECH.exists():
        pytest.skip(absent(SPEECH))
    vocabulary = json.loads((SPEECH / "vocab.json").read_text())
    with np.load(SPEECH / "prompts.npz") as data:
        scores = np.split(data["logits"].astype(np.float32), data["offsets"][1:-1])
        return Clips(
            scores, data["texts"].tolist(), sorted(vocabulary, key=vocabulary.get), 0, 0.02
        )


def parakeet():
    """A subword model's log-probabilities for five clips of a novel."""
    with np.load(ROOT / "tests" / "operations" / "text" / "data" / "parakeet.npz") as data:
        tokens = data["tokens"].tolist()
        # The classes that were not kept get about their median.
        scores = np.full((len(data["scores"]), len(tokens)), -21, np.float32)
        np.put_along_axis(scores, data["classes"], data["scores"], axis=1)
        scores = np.split(scores, data["offsets"][1:-1])
        return Clips(scores, data["texts"].tolist(), tokens, len(tokens) - 1, 0.08)


class Speech(NamedTuple):
    """Logits, and for each line each word's start and end in seconds."""

    scores: np.ndarray
    times: list


def speak(lines, tokens=CHARACTERS, tokenise=None, *, noise=0.5, seed=0):
    """Make logits in which lines are spoken, with a pause after each. The blank is class 0.

    A token takes one or two frames, and stands 10 above normal noise of that deviation.
    `tokenise` gives a word's tokens: by default its letters in capitals, and a delimiter.
    """
    rng, classes = np.random.default_rng(seed), {token: n for n, token in enumerate(tokens)}
    path, times = [0] * 10, []
    for line in lines:
        times.append([])
        for word in line.split():
            start = len(path)
            for token in tokenise(word) if tokenise else [*word.upper(), "|"]:
                path += [classes[token]] * rng.integers(1, 3)
                if token != "|":
                    end = len(path)
                path += [0] * rng.integers(1, 3)
            times[-1].append((start * FRAME_SECONDS, end * FRAME_SECONDS))
        path += [0] * 20
    scores = noise * rng.standard_normal((len(path), len(tokens)), np.float32)
    scores[np.arange(len(path)), path] += 10
    return Speech(scores, times)


def sentences(count, seed=0):
    """Lines of 4 to 10 made-up words, whose letters are about as frequent as in English."""
    rng = np.random.default_rng(seed)
    letters = list("eeeeeetttttaaaaooooiiiinnnnssshhhrrrddllcumwfgypbvk")
    words = ["".join(rng.choice(letters, rng.integers(2, 9))) for _ in range(500)]
    return [" ".join(rng.choice(words, rng.integers(4, 11))) for _ in range(count)]
