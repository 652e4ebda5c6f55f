"""The forms in which a decoder and an aligner take scores, and those that they refuse."""

import asyncio

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, softmax

from helpers.compare import refused
from seqwire import aio, text
from seqwire.errors import InvalidArgumentError

ALPHABET = text.Alphabet("_|abc")
LENGTHS = [30, 7, 1, 19]


@pytest.fixture
def padded(rng):
    """Whole numbers, which every type holds exactly, with NaN in the padding."""
    x = 8.0 * np.eye(5)[rng.integers(5, size=(4, 30))] + rng.integers(-2, 3, (4, 30, 5))
    return np.where((np.arange(30) < np.c_[LENGTHS])[..., None], x, np.nan)


def ragged(padded):
    return [x[:length] for x, length in zip(padded, LENGTHS, strict=True)]


def summary(segment):
    words = [(word.text, word.start, word.end) for word in segment.words]
    return segment.text, words, pytest.approx(segment.confidence, abs=1e-5)


FORMS = {
    "a list": lambda gpu, x: [ragged(x)],
    "a generator": lambda gpu, x: [iter(ragged(x))],
    "a dict's values": lambda gpu, x: [dict(enumerate(ragged(x))).values()],
    "nested lists": lambda gpu, x: [[each.tolist() for each in ragged(x)]],
    "an array of arrays": lambda gpu, x: [np.array(ragged(x), object)],
    "batches of one": lambda gpu, x: [[each[None] for each in ragged(x)]],
    "mixed types": lambda gpu, x: [[*map(np.ndarray.astype, ragged(x), ["f2", ">f4", "f8", "i4"])]],
    "resident arrays": lambda gpu, x: [[gpu.tensor(ragged(x)[0], "bfloat16"), *ragged(x)[1:]]],
    "padded": lambda gpu, x: [np.asfortranarray(x), np.array(LENGTHS)],
    "resident": lambda gpu, x: [gpu.tensor(x, "float16"), gpu.tensor(LENGTHS)],
    "PyTorch's": lambda gpu, x: [
        torch.tensor(x, dtype=torch.bfloat16, requires_grad=True),
        torch.tensor(LENGTHS),
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_a_batch_gives_what_each_array_gives_alone(gpu, padded, form):
    decoder = text.Decoder(gpu, ALPHABET)
    expected = [summary(decoder.decode(x)) for x in ragged(padded)]
    assert expected[0][0]
    assert [*map(summary, decoder.decode(*FORMS[form](gpu, padded)))] == expected


def test_logits_given_as_log_probabilities_are_pointed_out(gpu, padded):
    with pytest.warns(UserWarning, match='input="logits"'):
        text.Aligner(gpu, ALPHABET, input="log_probs").align(padded[0], ["a"])


@pytest.mark.parametrize("lengths", [[1.0, 1.0], [1.0, 0.5]])
def test_lengths_are_not_shares_of_the_longest(gpu, lengths):
    with pytest.raises(InvalidArgumentError, match=r"numbers of frames, such as \(lengths \* 6\)"):
        text.Decoder(gpu, ALPHABET).decode(np.zeros((2, 6, 5)), torch.tensor(lengths))


def test_a_models_whole_output_is_not_its_scores(gpu, padded):
    with pytest.raises(InvalidArgumentError, match=r"scores is a dict.*\.logits"):
        text.Decoder(gpu, ALPHABET).decode({"logits": padded[:1]})


def test_time_major_scores_and_one_padded_array(gpu, padded):
    decoder = text.Decoder(gpu, ALPHABET)
    expected = decoder.decode(ragged(padded))
    assert decoder.decode(padded.swapaxes(0, 1), LENGTHS, batch_first=False) == expected
    assert decoder.decode(padded[1], LENGTHS[1]) == expected[1]
    assert decoder.decode(padded[:1]) == expected[:1]
    assert decoder.decode([]) == []


@pytest.mark.parametrize(("kind", "convert"), [("probs", softmax), ("log_probs", log_softmax)])
def test_probabilities_and_their_logarithms(gpu, padded, kind, convert):
    x = padded[0].copy()
    x[:, 4] = -np.inf
    expected = text.Decoder(gpu, ALPHABET).decode(x + 1e12)
    found = text.Decoder(gpu, ALPHABET, input=kind).decode(convert(x, 1))
    assert summary(found) == summary(expected)
    assert found.score == pytest.approx(expected.score, abs=1e-4)


def test_probabilities_that_are_given_as_logits_are_reported(gpu, padded):
    with pytest.warns(UserWarning, match='input="probs"'):
        text.Decoder(gpu, ALPHABET).decode(softmax(padded[0], 1))


def test_resident_scores_are_left_as_they_were(gpu, padded):
    x = gpu.tensor(values := np.float32(-2000) * np.eye(5, dtype="f"))
    text.Decoder(gpu, ALPHABET, input="log_probs").decode(x)
    text.Aligner(gpu, ALPHABET, input="log_probs").align(x, ["a"])
    np.testing.assert_array_equal(x.numpy(), values)


def test_a_result_longer_than_a_message(gpu):
    x = np.tile(20 * np.eye(5, dtype="f")[[2, 1]], (130_000, 1))
    found = text.Decoder(gpu, ALPHABET, beam=1).decode(x)
    assert (len(found.words), found.words[-1].start) == (130_000, 5199.96)


def spoiled(value, place=(3, 2)):
    x = np.full((6, 5), 0.25)
    x[place] = value
    return x


@pytest.mark.parametrize("verb", ["decode", "align"])
@pytest.mark.parametrize(
    ("kind", "x", "argument", "cause"),
    [
        ("logits", np.zeros((0, 5)), "scores.shape", "empty"),
        ("logits", np.zeros((6, 4)), "scores.shape", "5 classes"),
        ("logits", np.zeros((6, 6)), "scores.shape", "lack the blank"),
        ("logits", np.zeros(5), "scores.shape", "(frames, classes)"),
        ("logits", spoiled(np.nan), "frame 3 of scores", "NaN for class 2"),
        ("log_probs", spoiled(np.inf), "frame 3 of scores", "inf for class 2"),
        ("logits", spoiled(-np.inf, 3), "frame 3 of scores", "-inf for every class"),
        ("probs", spoiled(-1.5), "frame 3 of scores", "-1.5 for class 2"),
        ("probs", spoiled(0, 3), "frame 3 of scores", "0 for every class"),
    ],
)
def test_bad_scores_are_refused(gpu, verb, kind, x, argument, cause):
    made = (text.Decoder if verb == "decode" else text.Aligner)(gpu, ALPHABET, input=kind)
    lines = [["a"]] * (verb == "align")
    with refused(argument) as caught:
        getattr(made, verb)(x, *lines)
    assert cause in str(caught.value)
    assert getattr(made, verb)(spoiled(0.2), *lines)


def test_the_sequence_at_fault_is_named(gpu, padded):
    decoder = text.Decoder(gpu, ALPHABET)
    with refused("frame 7 of scores[1]"):
        decoder.decode(padded)
    with refused("scores[1].shape"):
        decoder.decode([padded[0], padded[1, :0]])
    for lengths, argument in [([30, 7, 0, 1], "lengths[2]"), ([31, 1, 1, 1], "lengths[0]")]:
        with refused(argument):
            decoder.decode(padded, lengths)
    with refused("lengths.shape"):
        decoder.decode(padded, [1, 2])
    with refused("nbest"):
        decoder.decode(padded[0], nbest=33)


def test_an_aligner_takes_one_recording_and_a_list_of_lines(gpu, padded):
    aligner = text.Aligner(gpu, ALPHABET)
    assert aligner.align(padded[:1], iter(["a b"])) == aligner.align(padded[0], ["a b"])
    assert aligner.align(padded[0], []) == []
    with refused("scores.shape"):
        aligner.align(padded, ["a"])
    with refused("lines"):
        aligner.align(padded[0], "a b")


def test_awaited(gpu, server, padded):
    async def run():
        async with aio.connect(server.address) as session:
            decoded = await text.Decoder(session, ALPHABET).decode(padded[0])
            return decoded, await text.Aligner(session, ALPHABET).align(padded[0], [decoded.text])

    decoded, aligned = asyncio.run(run())
    assert decoded == text.Decoder(gpu, ALPHABET).decode(padded[0])
    assert aligned == text.Aligner(gpu, ALPHABET).align(padded[0], [decoded.text])
