"""Teach a one-directional RNN with a CTC loss to recognise strings of spoken digits.

Start `seqwire serve`, then run this on the Free Spoken Digit Dataset (Zohar Jackson and
contributors, CC BY-SA 4.0), packed as docs/examples.md describes.
"""

import argparse
import itertools
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.progress import track

import digit_stream
import seqwire
from digit_features import ROW_SECONDS, STACK, WIDTH, Filterbank, to_rows
from digit_strings import Batch, Corpus, Utterance
from g2p import edit_distance, one_cycle

SYMBOLS = "-0123456789"  # By class. The first is the blank.
TEST_TAKES = 5  # The data set's own split: takes 0 to 4 are for testing.
STREAMED = 3  # Test strings that the streaming mode plays.
GUIDED = 0.4  # The share of training in which the model is told when to answer.
UNTIMELY = np.float32([0] + [-20] * 10)  # Added to each class's log-probability.
SHADES = np.array(list(" .:+#@"))


class Recipe(NamedTuple):
    hidden: int
    layers: int
    dropout: float
    steps: int
    batch: int
    peak_lr: float


RECIPES = {"cpu": Recipe(128, 2, 0.1, 1000, 32, 6e-3), "cuda": Recipe(256, 2, 0.2, 1200, 64, 4e-3)}


class Model:
    def __init__(self, gpu: seqwire.Session, recipe: Recipe) -> None:
        gpu.seed(0)
        self.recipe = recipe
        self.rnn = seqwire.Rnn(
            gpu, "gru", WIDTH, recipe.hidden, num_layers=recipe.layers, dropout=recipe.dropout
        )
        self.head = seqwire.Linear(gpu, recipe.hidden, len(SYMBOLS))
        # Most rows are blank. Left to find that out, the RNN saturates, and then learns slowly.
        self.head.parameters()["bias"][0] = 5
        self.ctc = seqwire.Ctc(gpu, input="log_probs")

    def train(self, batches: Iterator[Batch]) -> None:
        """The server runs one step while this program prepares the next."""
        started, steps = time.perf_counter(), self.recipe.steps
        adam = seqwire.Adam(
            [self.rnn, self.head], weight_decay=0.05, decoupled=True, max_grad_norm=1.0
        )
        for step in track(range(steps), "training", transient=True):
            loss = self.add_gradients(next(batches), guided=step < GUIDED * steps)
            adam.lr = self.recipe.peak_lr * one_cycle(step / steps)
            adam.step()
        print(f"loss {loss.item():.3f} after {time.perf_counter() - started:.1f} s")

    def add_gradients(self, batch: Batch, guided: bool) -> seqwire.Tensor:
        """Return the loss.

        Left to itself, a model that cannot look ahead learns to guess each digit as it begins.
        While it is guided, paths that name one at any time but its end count for almost nothing.
        """
        encoded = self.rnn.forward(batch.rows, batch.lengths, training=True)
        scores = self.head.forward(encoded.y, training=True)
        log_probs = by_row(scores.y).apply_log_softmax_per_row()
        timely = scores.y + ~batch.due[..., None] * UNTIMELY if guided else scores.y
        labels = (batch.digits + 1).tolist()
        result = self.ctc.loss(timely, labels, batch.lengths, reduction="mean")
        by_row(result.grad).diff_log_softmax_per_row(log_probs, by_row(result.grad))
        encoded.backward(scores.backward(result.grad).x)
        return result.loss

    def score(self, recordings: list[np.ndarray]) -> tuple[seqwire.Tensor, list[int]]:
        """Return the log-probabilities of a padded batch, and its lengths."""
        features = [to_rows(Filterbank().accept(samples)) for samples in recordings]
        lengths = [len(rows) for rows in features]
        padded = np.zeros((max(lengths), len(features), WIDTH), np.float32)
        for column, rows in enumerate(features):
            padded[: len(rows), column] = rows
        scores = self.head.forward(self.rnn.forward(padded, lengths).y).y
        by_row(scores).apply_log_softmax_per_row()
        return scores, lengths

    def recognise(self, recordings: list[np.ndarray]) -> list[str]:
        decoded = self.ctc.decode(*self.score(recordings))
        return ["".join(SYMBOLS[label] for label in best.labels) for best, *_ in decoded]

    def align(self, utterance: Utterance) -> seqwire.Alignment:
        scores, _ = self.score([utterance.samples])
        return self.ctc.align(scores, [[SYMBOLS.index(digit) for digit in utterance.digits]])[0]


def by_row(scores: seqwire.Tensor) -> seqwire.Matrix:
    """View [rows, strings, classes] as one matrix."""
    return scores.reshape(-1, len(SYMBOLS))


def evaluate(model: Model, name: str, utterances: Iterable[Utterance]) -> None:
    """A digit that is wrong, missing or extra is one error."""
    recordings, truths = zip(*utterances, strict=True)
    errors = sum(map(edit_distance, model.recognise(list(recordings)), truths))
    digits = sum(map(len, truths))
    print(f"digit error on {name}: {errors / digits:.2%} ({errors} of {digits})")


def draw(utterance: Utterance, alignment: seqwire.Alignment) -> None:
    """Print the spectrogram, a column for each of the model's rows, above the aligned path."""
    energies = Filterbank().accept(utterance.samples)
    bands = energies.reshape(len(alignment.path), STACK, -1, 3).mean(axis=(1, 3))
    levels = np.digitize(bands, bands.max() - np.array([12, 9, 6, 4, 2]))
    for band in SHADES[levels.T[::-1]]:
        print("".join(band))
    print("".join(SYMBOLS[label] for label in alignment.path))
    for span in alignment.spans:
        when = span.start * ROW_SECONDS
        print(f"{SYMBOLS[span.label]} at {when:.2f} s, confidence {span.confidence:.2f}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the recordings, as one .npz file")
    parser.add_argument("--save", type=Path, help="write the model here, as safetensors")
    parser.add_argument(
        "--stream",
        metavar="MODEL",
        help="do not train, but play test strings to a model that the server has loaded. With - as "
        "the data, play raw 16-bit 8 kHz audio from the standard input",
    )
    parser.add_argument("--leave-out", metavar="SPEAKER", help="default: the last in the file")
    parser.add_argument("--recipe", choices=RECIPES, help="default: the server's backend")
    parser.add_argument("--steps", type=int, help="default: the recipe's")
    parser.add_argument("--batch", type=int, help="strings in a step; default: the recipe's")
    parser.add_argument(
        "--tune", action="store_true", help="set the test takes aside, and test on the next five"
    )
    options = parser.parse_args()
    if any(count is not None and count < 1 for count in (options.steps, options.batch)):
        parser.error("--steps and --batch must be at least 1")
    return options


def stream(model: str, corpus: Corpus | None) -> None:
    with seqwire.connect() as gpu:
        if corpus is None:
            digit_stream.transcribe(gpu, model, SYMBOLS, digit_stream.piped())
            return
        for utterance in itertools.islice(corpus.utterances(corpus.take < TEST_TAKES), STREAMED):
            print(f"saying {utterance.digits}", flush=True)
            digit_stream.transcribe(gpu, model, SYMBOLS, digit_stream.played(utterance.samples))


def main() -> None:
    options = parse_options()
    if options.stream and options.data == Path("-"):
        stream(options.stream, None)
        return
    try:
        corpus = Corpus(options.data)
    except (OSError, KeyError, ValueError) as error:
        sys.exit(f"cannot read recordings from {options.data}: {error}")
    if options.stream:
        stream(options.stream, corpus)
        return
    stranger = options.leave_out or corpus.speaker_names[-1]
    if stranger not in corpus.speaker_names:
        sys.exit(f"no speaker is called {stranger}; there are {', '.join(corpus.speaker_names)}")
    by_stranger = corpus.speaker == corpus.speaker_names.index(stranger)
    first = TEST_TAKES if options.tune else 0
    training = corpus.take >= first + TEST_TAKES
    test = (corpus.take >= first) & ~training

    with seqwire.connect() as gpu:
        info = gpu.info()
        recipe = RECIPES[options.recipe or info.backend]
        recipe = recipe._replace(
            steps=options.steps or recipe.steps, batch=options.batch or recipe.batch
        )
        print(f"{training.sum():,} recordings to learn from; {info.device}; {recipe}")

        model = Model(gpu, recipe)
        model.train(corpus.batches(training, recipe.batch))
        evaluate(model, f"takes {first} to {first + TEST_TAKES - 1}", corpus.utterances(test))
        if options.save:
            metadata = {"symbols": list(SYMBOLS), "row_seconds": ROW_SECONDS}
            seqwire.save(options.save, rnn=model.rnn, head=model.head, metadata=metadata)

        unacquainted = Model(gpu, recipe)
        unacquainted.train(corpus.batches(training & ~by_stranger, recipe.batch))
        unheard = corpus.utterances(by_stranger & (training | test))
        evaluate(unacquainted, f"{stranger}, left out of training", unheard)

        utterance = max(corpus.utterances(test), key=lambda each: len(each.digits))
        draw(utterance, model.align(utterance))


if __name__ == "__main__":
    try:
        main()
    except seqwire.SeqwireError as error:
        sys.exit(str(error))
