"""Reading a model to serve from a file that `seqwire.save` wrote."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.alphabets.alphabet import Alphabet
from seqwire._shared.checkpoint_file import read_parts, reading
from seqwire._shared.checks import invalid
from seqwire._shared.settings.layers import LinearSettings
from seqwire._shared.settings.rnn import RnnSettings
from seqwire._shared.settings.text import ScoreSettings
from seqwire._shared.text.alphabet import AlphabetSettings
from seqwire.errors import SeqwireError
from seqwire_server.backends.recognizer import Network
from seqwire_server.backends.stack import SavedLayer

FRAME_SECONDS = 0.01

_FOR_TRAINING = ("adam", "sgd", "dropout")
_KINDS: dict[str, Any] = {"rnn": RnnSettings, "linear": LinearSettings}


class Checkpoint(NamedTuple):
    """
    Attributes:
        has_tokens: whether its alphabet is its own. If not, each label's number is a word.
    """

    layers: list[SavedLayer]
    scores: ScoreSettings
    has_tokens: bool

    def for_live_streams(self) -> Network | None:
        """Those need one Rnn that does not look ahead, under one Linear."""
        match self.layers:
            case [
                (RnnSettings(bidirectional=False) as rnn, first),
                (LinearSettings() as head, last),
            ]:
                return Network(rnn, first, head, last, self.scores.alphabet.blank)
        return None


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        with reading(path):
            return _read(path)
    except OSError as error:
        expected = "a model folder, or a file from seqwire.save"
        raise invalid(str(path), f"unreadable ({error})", expected) from error
    except SeqwireError as error:
        error.operation = "" if error.argument == str(path) else str(path)
        raise


def _read(path: Path) -> Checkpoint:
    described, metadata, arrays = read_parts(path, lambda _, it: it["kind"] not in _FOR_TRAINING)
    kinds = {name: it["kind"] for name, it in described.items() if it["kind"] not in _FOR_TRAINING}
    if set(kinds.values()) != set(_KINDS):
        found = ", ".join(f"{name} ({kind})" for name, kind in kinds.items()) or "nothing"
        raise invalid("the model", f"made of {found}", "Rnn and Linear layers, and some of each")
    # A pair may have been saved in either order.
    names = sorted(kinds, key=lambda name: len(kinds) == 2 and kinds[name] == "linear")
    layers = {name: _layer(name, described[name], arrays) for name in names}
    for (before, below), (name, above) in itertools.pairwise(layers.items()):
        if above.inputs != below.outputs:
            size = "in_features" if kinds[name] == "linear" else "input_size"
            raise invalid(f"{name}.{size}", above.inputs, f"{below.outputs}, which {before} gives")
    classes = layers[names[-1]].outputs
    blank = checks.integer('metadata["blank"]', metadata.get("blank", 0), 0, classes - 1)
    own = given if isinstance(given := metadata.get("transcription"), dict) else {}
    alphabet = _alphabet(own.get("tokens"), classes, blank)
    scores = ScoreSettings(alphabet, "logits", own.get("frame_seconds", FRAME_SECONDS))
    return Checkpoint(list(layers.values()), scores, "tokens" in own)


def _layer(part: str, described: Any, arrays: Mapping[str, NDArray[Any]]) -> SavedLayer:
    settings = _KINDS[described["kind"]](**described["arguments"])
    # The weights of a 16-bit model are float32, and a state that was rounded to 16 bits after
    # each chunk would make results depend on the chunking.
    settings = replace(settings, dtype=checks.sum_dtype(settings.dtype))
    if isinstance(settings, RnnSettings):
        settings = replace(settings, dropout=0.0)
    weights = {}
    for key, shape in settings.parameter_shapes().items():
        if (array := arrays.get(name := f"{part}.{key}")) is None:
            raise invalid(name, "missing", "every parameter")
        if array.shape != shape:
            raise invalid(f"{name}.shape", array.shape, str(shape))
        if not np.isfinite(array).all():
            raise invalid(name, "not finite", "finite weights")
        weights[key] = array.astype(settings.dtype)
    return SavedLayer(settings, weights)


def _alphabet(tokens: Any, classes: int, blank: int) -> AlphabetSettings:
    if tokens is None:
        tokens = [f"\u2581{label}" for label in range(classes)]
    if len(alphabet := Alphabet(tokens, blank)) != classes:
        raise invalid("len(tokens)", len(tokens), f"{classes}, one for each class")
    return alphabet._settings
