"""Decoding beside pyctcdecode and KenLM, and alignment beside ctc-segmentation, on real speech.

The scores, their texts and `cases.py`, which makes long recordings of them, are in
$SEQWIRE_SHARED/speech. The argument is an English model in ARPA format.
"""

import argparse
import importlib
import itertools
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ctc_segmentation
import kenlm
import numpy as np
import pyctcdecode

import seqwire
from harness import header, median_ms, require, row
from seqwire import text

SPEECH = Path(os.environ.get("SEQWIRE_SHARED", "../shared")) / "speech"
sys.path.append(str(SPEECH))
cases = importlib.import_module("cases")
LOGITS, TEXTS = cases.load(SPEECH / "prompts.npz")
ALPHABET = text.Alphabet.load(SPEECH / "vocab.json")
TOKENS = [token.lower() for token in ALPHABET.tokens]

MOST_SECONDS = {"ARPA": 15, "saved": 1}
# By backend: the copies of the prompts, the least speed-up, and the seconds to align an hour.
TARGETS = {"cuda": (10, 50, 2), "cpu": (1, 1 / 3, 15)}


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def missed(targets: dict[str, bool]) -> list[str]:
    return [name for name, is_met in targets.items() if not is_met]


def normalised(x: np.ndarray) -> np.ndarray:
    return x - np.logaddexp.reduce(x, 1, keepdims=True)


def load(gpu: seqwire.Session, arpa: Path) -> tuple[text.LanguageModel, list[str]]:
    def opened(path: Path) -> text.LanguageModel:
        lm = text.LanguageModel(gpu, path)
        gpu.sync()
        return lm

    with tempfile.TemporaryDirectory() as folder:
        seconds = {}
        lm, seconds["ARPA"] = timed(lambda: opened(arpa))
        lm.save(saved := Path(folder, "lm"))
        lm, seconds["saved"] = timed(lambda: opened(saved))
    theirs, errors = kenlm.Model(str(arpa)), []
    for sentence in map(cases.plain, TEXTS):  # KenLM's own `score` sums in float32.
        errors.append(lm.score(sentence) - sum(each[0] for each in theirs.full_scores(sentence)))
    require("sentence scores", worst := np.abs(errors).max(), 1e-4)
    header("Opening the language model", "ARPA, s", "saved, s", "largest difference from KenLM")
    row(*(f"{each:.2f}" for each in seconds.values()), f"{worst:.0e}")
    return lm, missed({f"opening {n}": seconds[n] <= most for n, most in MOST_SECONDS.items()})


def decode(gpu: seqwire.Session, lm: text.LanguageModel, arpa: Path) -> list[str]:
    copies, least_speedup, _ = TARGETS[gpu.info().backend]
    peer, scores = pyctcdecode.build_ctcdecoder(TOKENS, str(arpa)), list(map(normalised, LOGITS))

    def theirs(alpha: float, beta: float, times: int = 1) -> float:
        peer.reset_params(alpha=alpha, beta=beta)
        return cases.word_error(TEXTS, [peer.decode(x) for x in scores * times][: len(TEXTS)])

    def error(decoder: text.Decoder, hotwords: list[str] | None = None) -> float:
        found = decoder.decode(LOGITS, hotwords=hotwords)
        return cases.word_error(TEXTS, [each.text for each in found])

    def seconds(decoder: text.Decoder, hotwords: list[str]) -> float:
        """The list is new in each call, so that nothing of it is cached."""
        lists = (hotwords[n:] + hotwords[:n] for n in itertools.count())
        return median_ms(lambda: decoder.decode(batch, hotwords=next(lists)), gpu.sync, 5) / 1e3

    batch, rng = LOGITS * copies, np.random.default_rng(0)
    said = {word for line in TEXTS for word in cases.plain(line).split()}
    rare = [word for word in sorted(said) if lm.score(word, bos=False, eos=False) < -4.5]
    others = [word for word in lm.words if word.isalpha() and word not in said]
    unspoken = rng.choice(others, 5000, replace=False).tolist()
    fused = text.Decoder(gpu, ALPHABET, lm)
    runs = {
        "no language model": (text.Decoder(gpu, ALPHABET), []),
        "defaults": (fused, []),
        "the model's words as a lexicon": (text.Decoder(gpu, ALPHABET, lm, lm.words), []),
        f"the {len(rare)} rarest spoken words as hot words": (fused, rare),
        "5,000 hot words that are not spoken": (fused, unspoken),
    }
    header(f"Decoding {len(batch)} prompts", "decoder", "word error, %", "seconds")
    results = [(error(*run), seconds(*run)) for run in runs.values()]
    best = min(
        itertools.product([0.5, 0.75, 1.0], [0.0, 1.5]), key=lambda weights: theirs(*weights)
    )
    results.append((theirs(*best), median_ms(lambda: theirs(*best, copies), lambda: None) / 1e3))
    for name, result in zip([*runs, "pyctcdecode, best of six weights"], results, strict=True):
        row(name, f"{result[0]:.2f}", f"{result[1]:.3g}")
    _, ours, _, hot, cold, their = results
    return missed(
        {
            "word error": ours[0] < their[0],
            "word error with hot words": hot[0] < ours[0] > cold[0] - 0.3,
            "decoding speed": their[1] >= least_speedup * ours[1],
            "speed with hot words": cold[1] < 1.2 * ours[1],
        }
    )


def segmentation(scores: np.ndarray, lines: list[str]) -> list[tuple[float, float]]:
    """With free blanks, which is its most accurate setting."""
    settings = ctc_segmentation.CtcSegmentationParameters(
        char_list=TOKENS, index_duration=cases.FRAME_SECONDS, blank_transition_cost_zero=True
    )
    spelled = [cases.plain(line).replace(" ", "|") for line in lines]
    classes = [np.array([TOKENS.index(letter) for letter in line]) for line in spelled]
    labels, starts = ctc_segmentation.prepare_token_list(settings, classes)
    times, probabilities, _ = ctc_segmentation.ctc_segmentation(settings, scores, labels)
    found = ctc_segmentation.determine_utterance_segments(
        settings, starts, probabilities, times, spelled
    )
    return [each[:2] for each in found]


def align(gpu: seqwire.Session, with_peer: bool) -> list[str]:
    aligner, targets = text.Aligner(gpu, ALPHABET), {}

    def measure(name: str, scores: np.ndarray, lines: list[Any]) -> float:
        given, cells = [line for line, *_ in lines], ["", ""]
        found = aligner.align(scores, given)
        placed = cases.placed(lines, [(each.start, each.end) for each in found])
        flags = [not s.found for s, line in zip(found, lines, strict=True) if line[1] is None]
        targets[f"{name}: placing"] = placed >= 99 and sum(flags) >= 0.95 * len(flags)
        seconds = median_ms(lambda: aligner.align(scores, given), gpu.sync) / 1e3
        if with_peer:
            times, their_seconds = timed(lambda: segmentation(normalised(scores), given))
            cells = [f"{cases.placed(lines, times):.1f}", f"{their_seconds:.0f}"]
        row(name, f"{placed:.1f}", f"{sum(flags)} of {len(flags)}", f"{seconds:.2f}", *cells)
        return seconds

    names = "transcript", "placed, %", "flagged", "seconds", "ctc-segmentation, %", "seconds"
    header("Aligning an hour", *names)
    scores, transcripts = cases.long_recording(LOGITS, TEXTS)
    hours = [measure(name, scores, lines) for name, lines in transcripts.items()]
    targets["an hour's speed"] = max(hours) < TARGETS[gpu.info().backend][2]

    def seconds(scores: np.ndarray, transcripts: dict[str, Any]) -> float:
        lines = [line for line, *_ in transcripts["exact"]]
        return timed(lambda: aligner.align(scores, lines))[1]

    # In turns, since a machine's speed drifts.
    ten_hours = cases.long_recording(LOGITS, TEXTS, minutes=600)
    pairs = [(seconds(scores, transcripts), seconds(*ten_hours)) for _ in range(5)]
    one, ten = np.median(pairs, axis=0)
    print(f"\nTen hours take {ten:.1f} s, which is {ten / one:.1f} times as long as one")
    targets["ten hours' speed"] = ten <= 15 * one
    return missed(targets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arpa", type=Path)
    parser.add_argument("--quick", action="store_true", help="leave out ctc-segmentation")
    arguments = parser.parse_args()
    with seqwire.connect() as gpu:
        print(gpu.info().device)
        lm, misses = load(gpu, arguments.arpa)
        misses += decode(gpu, lm, arguments.arpa) + align(gpu, not arguments.quick)
    if misses:
        sys.exit("\n".join(["Targets missed:", *misses]))


if __name__ == "__main__":
    main()
