"""Teach a BiLSTM with a CTC loss to pronounce English words from their spelling.

Start `seqwire serve`, then run this. The model lives on the server; this program only sends
letters and phones, and reads a loss now and then. If the server restarts, it carries on from its
last checkpoint.
"""

import argparse
import math
import re
import sys
import tempfile
import time
import zlib
from collections import defaultdict, deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.progress import Progress

import seqwire

Lexicon = dict[str, list[list[str]]]  # Each word's pronunciations.
Batch = tuple[np.ndarray, list[list[int]], np.ndarray]  # Frames, labels, and which to take of them.

FRAMES_PER_LETTER = 2  # CTC gives at most one phone a frame, and "x" needs two.
LOSS_DELAY = 64  # Losses are read so many steps late: then even a distant server never waits.
PROGRESS_STEPS = 16  # Between updates of the progress bar.
RESTART_SECONDS = 120  # How long to wait for a server that has gone.


class Recipe(NamedTuple):
    hidden: int
    layers: int
    dropout: float
    epochs: int
    batch: int
    peak_lr: float
    weight_decay: float
    dtype: str  # Of the activations.


RECIPES = {
    "cpu": Recipe(128, 1, 0.0, 2, 128, 1e-2, 0.05, "float32"),
    "cuda": Recipe(384, 3, 0.2, 26, 512, 5e-3, 0.1, "bfloat16"),
}


class Checkpoint(NamedTuple):
    path: Path
    seconds: float  # Between saves.


class Model:
    def __init__(self, gpu: seqwire.Session, recipe: Recipe, lexicon: Lexicon) -> None:
        self.letters = {letter: n for n, letter in enumerate(sorted(set("".join(lexicon))))}
        phones = {phone for spoken in lexicon.values() for variant in spoken for phone in variant}
        self.phones = ["<blank>", *sorted(phones)]
        kinds = (len(self.letters) + 1) * FRAMES_PER_LETTER
        fast = {"dtype": recipe.dtype, "precision": "fast"}
        self.embedding = seqwire.Embedding(gpu, kinds, 64, **fast)
        self.rnn = seqwire.Rnn(
            gpu, "lstm", 64, recipe.hidden,
            num_layers=recipe.layers, bidirectional=True, dropout=recipe.dropout, **fast,
        )  # fmt: skip
        self.dropout = seqwire.Dropout(gpu, recipe.dropout)
        self.head = seqwire.Linear(gpu, 2 * recipe.hidden, len(self.phones), **fast)
        self.ctc = seqwire.Ctc(gpu, zero_infinity=True)  # "www" has more phones than frames.
        self.adam = seqwire.Adam(
            [self.embedding, self.rnn, self.head],
            weight_decay=recipe.weight_decay, decoupled=True, max_grad_norm=1.0,
        )  # fmt: skip

    def parts(self) -> dict[str, seqwire.Layer | seqwire.Optimizer]:
        """All that training changes, dropout's random state included."""
        names = "embedding", "rnn", "dropout", "head", "adam"
        return {name: getattr(self, name) for name in names}

    def spell(self, word: str) -> np.ndarray:
        """An index for each frame. Letters that training never saw share the last ones."""
        letters = np.array([self.letters.get(letter, len(self.letters)) for letter in word])
        return (letters[:, None] * FRAMES_PER_LETTER + np.arange(FRAMES_PER_LETTER)).ravel()

    def step(self, frames: np.ndarray, labels: list[list[int]]) -> seqwire.Tensor:
        """Queue one training step on [frames, words]. Nothing here waits for the server."""
        embedded = self.embedding.forward(frames, training=True)
        encoded = self.rnn.forward(embedded.y, training=True)
        thinned = self.dropout.forward(encoded.y, training=True)
        scores = self.head.forward(thinned.y, training=True)
        result = self.ctc.loss(scores.y, labels, reduction="mean")
        embedded.backward(encoded.backward(thinned.backward(scores.backward(result.grad).x).x).x)
        self.adam.step()
        return result.loss

    def pronounce(self, words: list[str]) -> list[list[str]]:
        """Words of any lengths go in one padded batch."""
        lengths = [FRAMES_PER_LETTER * len(word) for word in words]
        frames = np.zeros((max(lengths), len(words)), int)
        for column, word in enumerate(words):
            frames[: lengths[column], column] = self.spell(word)
        encoded = self.rnn.forward(self.embedding.forward(frames).y, lengths)
        decoded = self.ctc.decode(self.head.forward(encoded.y).y, lengths)
        return [[self.phones[label] for label in best.labels] for best, *_ in decoded]


def make_batches(model: Model, lexicon: Lexicon, recipe: Recipe) -> list[Batch]:
    """Every epoch's batches, shuffled. The words of a batch have one length."""
    numbers = {phone: number for number, phone in enumerate(model.phones)}
    by_length = defaultdict(list)
    for word, spoken in lexicon.items():
        by_length[len(word)] += [(word, [numbers[phone] for phone in each]) for each in spoken]
    groups = [
        (
            np.stack([model.spell(word) for word, _ in group], axis=1),
            [labels for _, labels in group],
        )
        for group in by_length.values()
    ]

    random, batches = np.random.default_rng(0), []
    for _ in range(recipe.epochs):
        epoch = [
            (frames, labels, picks)
            for frames, labels in groups
            for picks in np.array_split(
                random.permutation(len(labels)), math.ceil(len(labels) / recipe.batch)
            )
        ]
        batches += [epoch[index] for index in random.permutation(len(epoch))]
    return batches


def train(
    model: Model, batches: list[Batch], recipe: Recipe, checkpoint: Checkpoint | None = None
) -> float:
    """Start from the checkpoint, if there is one yet. Return the last loss."""
    first, losses, saved = 0, deque(), time.monotonic()
    if checkpoint and checkpoint.path.exists():
        first = seqwire.load(checkpoint.path, **model.parts())["step"]
        print(f"carrying on from step {first}")
    with Progress(refresh_per_second=2) as progress:
        task = progress.add_task("training", total=len(batches))
        for step, (frames, labels, picks) in enumerate(batches[first:], first):
            if checkpoint and time.monotonic() > saved + checkpoint.seconds:
                seqwire.save(checkpoint.path, metadata={"step": step}, **model.parts())
                saved = time.monotonic()
            model.adam.lr = recipe.peak_lr * one_cycle(step / len(batches))
            spoken = [labels[n] for n in picks.tolist()]
            losses.append(model.step(frames.take(picks, axis=1), spoken).fetch())
            if len(losses) > LOSS_DELAY:
                loss = losses.popleft().result()
                if step % PROGRESS_STEPS == 0:
                    progress.update(task, completed=step, description=f"loss {loss:.3f}")
        loss = float(losses[-1].result())
        progress.update(task, completed=len(batches), description=f"loss {loss:.3f}")
    return loss


def one_cycle(done: float) -> float:
    """Rise from 4% over the first 30% of training, then fall to 0."""
    if done < 0.3:
        return 0.04 + 0.96 * math.sin(done / 0.3 * math.pi / 2) ** 2
    return math.cos((done - 0.3) / 0.7 * math.pi / 2) ** 2


def evaluate(model: Model, lexicon: Lexicon) -> None:
    """A word is right if it matches any of its pronunciations; phones count against the nearest."""
    words, guesses = list(lexicon), []
    for start in range(0, len(words), 1024):
        guesses += model.pronounce(words[start : start + 1024])
    errors, lengths = np.transpose([
        min((edit_distance(guess, truth), len(truth)) for truth in lexicon[word])
        for word, guess in zip(words, guesses, strict=True)
    ])  # fmt: skip
    print(f"word error {np.mean(errors > 0):.2%}, phone error {errors.sum() / lengths.sum():.2%}")
    for index in range(0, len(words), math.ceil(len(words) / 8)):
        note = f"  (dictionary: {' '.join(lexicon[words[index]][0])})" if errors[index] else ""
        print(f"  {words[index]:16} {' '.join(guesses[index])}{note}")


def edit_distance(a: Sequence[str], b: Sequence[str]) -> int:
    row = list(range(len(b) + 1))
    for i, left in enumerate(a, 1):
        above, row = row, [i]
        for j, right in enumerate(b):
            row.append(min(above[j] + (left != right), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def read_entries(path: Path) -> list[tuple[int, str, list[str]]]:
    """Each line's number, word and phones, less comments and the "(2)" of a second entry."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        sys.exit(f"cannot read {path} as UTF-8 text: {error}")
    entries = []
    for number, line in enumerate(lines, 1):
        if text := re.sub(r"^\s*;;.*|(^|\s)#(\s.*|$)", "", line).strip():
            word, *rest = text.split("\t" if "\t" in text else None)  # A tab allows "new york".
            word = re.sub(r"(?<=.)\(\d+\)$", "", word.strip()).lower()
            entries.append((number, word, " ".join(rest).split()))
    return entries


def load_words(dictionary: Path | None, test_words: Path | None) -> tuple[Lexicon, Lexicon]:
    """Return the words to train on and those held out."""
    if dictionary is None:
        import soundswallower

        dictionary = Path(soundswallower.get_model_path("en-us/dict.txt"))
    lexicon = defaultdict(list)
    for number, word, phones in read_entries(dictionary):
        if not phones:
            sys.exit(f"{dictionary}, line {number}: expected spaces and phones after {word!r}")
        if re.search(r".[,;]", word) or re.fullmatch(r"\d+\.\d+", phones[0]):
            sys.exit(
                f"{dictionary}, line {number}: expected a word and its phones, with no commas, "
                f"semicolons or probabilities between; got {word!r}, then {phones[0]!r}"
            )
        lexicon[word].append(phones)

    if test_words is None:
        held_out = {word for word in lexicon if zlib.crc32(word.encode()) % 10 == 0}
    else:
        held_out = {word for _, word, _ in read_entries(test_words)}
    if unknown := sorted(held_out - lexicon.keys()):
        sys.exit(f"{len(unknown)} words of {test_words} are not in {dictionary}: {unknown[:5]}")
    if not 0 < len(held_out) < len(lexicon):
        sys.exit(f"{len(held_out)} of {len(lexicon)} words are held out: need some, but not all")
    training = {word: spoken for word, spoken in lexicon.items() if word not in held_out}
    return training, {word: lexicon[word] for word in sorted(held_out)}


def learn(
    gpu: seqwire.Session,
    training: Lexicon,
    test: Lexicon,
    epochs: int | None,
    checkpoint: Checkpoint,
) -> None:
    info = gpu.info()
    recipe = RECIPES[info.backend]
    recipe = recipe._replace(epochs=epochs or recipe.epochs)
    print(f"{len(training):,} words to learn, {len(test):,} held out; {info.device}; {recipe}")
    gpu.seed(0)
    started = time.perf_counter()
    model = Model(gpu, recipe, training)
    loss = train(model, make_batches(model, training, recipe), recipe, checkpoint)
    print(f"trained in {time.perf_counter() - started:.1f} s, to a loss of {loss:.6g}")
    evaluate(model, test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dictionary", type=Path, help="lines of a word and its phones")
    parser.add_argument("--test-words", type=Path, help="a word a line; default: a fixed tenth")
    parser.add_argument("--epochs", type=int, help="default: as suits the server's device")
    parser.add_argument("--save-every", type=float, default=60, help="seconds between checkpoints")
    options = parser.parse_args()
    if options.epochs is not None and options.epochs < 1:
        parser.error("--epochs must be at least 1")
    training, test = load_words(options.dictionary, options.test_words)

    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Checkpoint(Path(folder, "g2p.safetensors"), options.save_every)
        gpu = seqwire.connect()
        while True:
            try:
                with gpu:
                    return learn(gpu, training, test, options.epochs, checkpoint)
            except seqwire.SessionLostError as error:  # A broken connection alone is no loss.
                print(error, file=sys.stderr)
                gpu = seqwire.connect(timeout=RESTART_SECONDS)


if __name__ == "__main__":
    try:
        main()
    except seqwire.SeqwireError as error:
        sys.exit(str(error))
