"""The GPU's search for words finds what its definition finds: emulated, and on a real GPU."""

import random
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

from helpers import emulator
from helpers.ngrams import write_arpa
from seqwire._shared.settings.text import DecoderSettings, ScoreSettings, SearchSettings
from seqwire._shared.text.ngram_files import read_ngrams
from seqwire.text import Alphabet
from seqwire.v1.compute_pb2 import ServerInfo
from seqwire_server.backends import open_backend
from seqwire_server.backends.cpu import CpuBackend
from seqwire_server.backends.text.decoder import TextDecoder
from seqwire_server.backends.text.language_model import NgramModel
from seqwire_server.sessions.selftest import self_test

# Both sides sum in float64, in one order. A GPU's exp and log1p may move a sum by 2 ** -36.
TOLERANCE = 1e-9


class Script(NamedTuple):
    tokens: list[str]
    blank: int
    words: list[str]


def words_of(letters, count):
    rng = random.Random(0)
    return sorted({"".join(rng.choices(letters, k=rng.randint(1, 4))) for _ in range(count)})


HAN = [chr(0x4E00 + 7 * n) for n in range(45)]
PIECES = ["\u2581", *(mark + each for mark in ("", "\u2581") for each in words_of("abcd", 60))]
LATIN = "abcdefghijklmnopqrstuvwxyz\u00e9\u00df"
SCRIPTS = {
    "letters": Script(["<pad>", "|", *"abc"], 0, ["a", "b", "ab", "ba", "cab", "abc"]),
    "latin": Script([*LATIN, "A", "<unk>", "|", "<pad>"], -1, words_of(LATIN, 400)),
    "subwords": Script(["<unk>", "<blk>", *PIECES], 1, words_of("abcd", 40)),
    "han": Script(["<pad>", *HAN], 0, words_of(HAN[:8], 40)),
    "mixed": Script(["<pad>", "|", "a", "b", "\u3002", *HAN[:3]], 0, ["ab", *words_of(HAN[:3], 9)]),
}


class Case(NamedTuple):
    """`noise` is the spread of the logits around those of a text, or None for few distinct ones."""

    script: str
    order: int = 0
    unit: str = "words"
    beam: int = 16
    nbest: int = 1
    lexicon: bool = False
    hot: bool = False
    noise: float | None = 2.0
    lengths: tuple[int, ...] = (30, 1, 45)
    seed: int = 0


def drawn(seed):
    rng = random.Random(seed)
    beam = rng.choice([1, 2, 3, 8, 32, 33, 64, 65])
    return Case(
        script=list(SCRIPTS)[seed % 5],
        order=seed % 7,
        unit=rng.choice(["words", "words", "tokens"]),
        beam=beam,
        nbest=rng.choice([1, min(3, beam), beam]),
        lexicon=rng.random() < 0.3,
        hot=rng.random() < 0.5,
        noise=rng.choice([0.5, 2.0, 4.0]),
        lengths=tuple(rng.randint(1, 50) for _ in range(3)),
        seed=seed,
    )


CASES = [
    *map(drawn, range(56)),
    Case("letters", 3, beam=256, nbest=256, noise=4.0, lengths=(25,)),
    Case("han", 2, beam=256, nbest=40, hot=True, noise=4.0, lengths=(6, 2)),
    Case("latin", 4, beam=200, lexicon=True, hot=True, noise=4.0, lengths=(20,)),
    Case("letters", 2, beam=64, nbest=2, lengths=(400,)),
    Case("letters", 6, "tokens", hot=True, noise=1.0, seed=5),
    Case("letters", beam=8, nbest=8, hot=True, noise=4.0, lengths=tuple(range(5, 25))),
    Case("latin", 1, beam=1, lexicon=True, lengths=tuple(range(1, 12))),
]
TIED = [
    Case("letters", beam=1, noise=None),
    Case("letters", beam=8, nbest=8, hot=True, noise=None),
    Case("latin", beam=32, nbest=3, noise=None, lengths=(12,)),
    Case("subwords", 2, beam=5, nbest=2, noise=None),
    Case("han", beam=256, nbest=256, lexicon=True, noise=None, lengths=(5,)),
]


class Emulated(CpuBackend):
    def __init__(self):
        super().__init__()
        self.host_code = emulator.load("text_search")

    def text_search(self, search, x, lengths):
        return self.host_code.search(emulator.Device(), search, x, lengths)


def logits(case, rng, frames):
    """Mostly those of the script's words, with pauses and doubts."""
    tokens, blank, words = SCRIPTS[case.script]
    if case.noise is None:
        return np.float32(rng.integers(-2, 0, (frames, len(tokens))))
    text = "|".join(rng.choice(words[:12], frames))
    text = text.replace("|", "" if "|" not in tokens and PIECES[0] not in tokens else "|")
    classes = [tokens.index(each if each in tokens else PIECES[0]) for each in text]
    path = np.repeat([[c, blank] for c in classes], rng.integers(0, 4, 2 * len(classes)))
    x = rng.normal(0, case.noise, (frames, len(tokens)))
    x[np.arange(frames), np.resize(path, frames)] += rng.choice([3, 8, 8, 40], frames)
    return np.float32(x - np.logaddexp.reduce(x, axis=1, keepdims=True))


def searches(backend, case, folder, live):
    """What each call finds, as arrays on the host. Live calls hold random subsets of streams."""
    (tokens, blank, words), rng = SCRIPTS[case.script], np.random.default_rng(case.seed)
    model = None
    if case.order:
        known = words if case.unit == "words" else [t for t in tokens[:-2] if t[0] != "<"]
        options = {"count": 20 * len(known), "unk": case.seed % 3 > 0, "pruned": case.seed % 2}
        if not (path := folder / "model.arpa").exists():
            write_arpa(path, case.seed, case.order, known[: 400 // case.order**2 + 4], **options)
        model = NgramModel(backend, read_ngrams(path))
    settings = DecoderSettings(
        ScoreSettings(Alphabet(tokens, blank)._settings),
        SearchSettings(case.beam, rng.uniform(0, 1.5), rng.normal(), lm_unit=case.unit),
    )
    decoder = TextDecoder(backend, settings, model, words[::2] if case.lexicon else None)
    phrases = [" ".join(rng.choice(words[:12], count)) for count in (1, 1, 2, 2, 3)]
    hotwords = decoder.hotwords([*phrases, words[3] + words[1]] * case.hot)

    left, results = [logits(case, rng, frames) for frames in case.lengths], []
    beams = [None] * len(left)
    while waiting := [n for n, x in enumerate(left) if len(x)]:
        taken = rng.permutation(waiting)[: rng.integers(1, 4)] if live else waiting
        chunks = [left[n][: rng.integers(1, 20) if live else None] for n in taken]
        x, lengths = backend.from_host(np.concatenate(chunks)), np.array([*map(len, chunks)])
        earlier = [beams[n] for n in taken] if live else None
        found, paths, _ = decoder.search(x, lengths, hotwords, case.nbest, earlier)
        for k, n in enumerate(taken):
            left[n], beams[n] = left[n][lengths[k] :], live and found.beams[k]
        results.append(found._replace(paths=paths, beams=[*map(len, found.beams or [])]))
    return results


def assert_same(actual, expected, tolerance):
    for own, other in zip(actual, expected, strict=True):
        np.testing.assert_allclose(own.scores, other.scores, tolerance, tolerance)
        for name in own._fields[1:]:
            np.testing.assert_array_equal(
                getattr(own, name), getattr(other, name), name, strict=True
            )


def name(case):
    return "-".join(map(str, case[:-2])) + f"-{case.seed}"


@pytest.fixture(scope="module")
def emulated():
    return Emulated()


@pytest.fixture(scope="module")
def on_gpu():
    """Runs `searches` on a thread of its own, since a backend keeps that thread's CUDA stream."""
    with ThreadPoolExecutor(1) as thread:
        backend = thread.submit(open_backend, "cuda", 0).result()
        yield lambda *arguments: thread.submit(searches, backend, *arguments).result()


@emulator.needs_compiler
@pytest.mark.parametrize("case", CASES + TIED, ids=name)
def test_emulated_kernel_equals_the_definition(emulated, case, tmp_path):
    for live in False, True:
        expected = searches(CpuBackend(), case, tmp_path, live)
        assert_same(searches(emulated, case, tmp_path, live), expected, TOLERANCE)


@emulator.needs_compiler
@pytest.mark.parametrize("case", CASES[:5] + TIED[:4], ids=name)
def test_neither_the_order_of_threads_nor_the_grid_changes_a_bit(emulated, case, tmp_path):
    one_block = Emulated()
    one_block.host_code.MAX_SCRATCH_BYTES = 0
    assert_same(*(searches(each, case, tmp_path, False) for each in (one_block, emulated)), 0)


@emulator.needs_compiler
@pytest.mark.parametrize("case", CASES[:5] + TIED[:4], ids=name)
def test_slices_do_not_change_a_bit(emulated, case, tmp_path, monkeypatch):
    whole = [searches(emulated, case, tmp_path, live) for live in (False, True)]
    monkeypatch.setattr("seqwire_server.backends.cuda.slicing.SLICE_SECONDS", 1e-5)
    for live in False, True:
        assert_same(searches(emulated, case, tmp_path, live), whole[live], 0)


@emulator.needs_compiler
def test_emulated_kernel_passes_the_self_test(emulated):
    self_test(emulated, ServerInfo)


@pytest.mark.cuda
@pytest.mark.parametrize("case", CASES + TIED, ids=name)
def test_gpu_equals_the_definition_and_itself(on_gpu, case, tmp_path):
    for live in False, True:
        actual = on_gpu(case, tmp_path, live)
        assert_same(on_gpu(case, tmp_path, live), actual, 0)
        assert_same(actual, searches(CpuBackend(), case, tmp_path, live), TOLERANCE)
