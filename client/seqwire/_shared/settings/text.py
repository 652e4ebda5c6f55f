"""Settings of decoders and aligners."""

import numbers
from collections.abc import Collection
from dataclasses import dataclass

from seqwire._shared import checks
from seqwire._shared.checks import invalid
from seqwire._shared.text.alphabet import AlphabetSettings
from seqwire._shared.text.letters import fold

MAX_BEAM = 256
MAX_WEIGHT = 1000.0
DELIMITERS = ("|", "<space>", "\u2581")  # What a model over characters may call a space.


@dataclass
class ScoreSettings:
    alphabet: AlphabetSettings
    input: str = "logits"
    frame_seconds: float = 0.02

    def __post_init__(self) -> None:
        checks.choice("input", self.input, ("logits", "log_probs", "probs"))
        if not isinstance(self.frame_seconds, numbers.Real) or not 0 < self.frame_seconds < 1e9:
            raise invalid("frame_seconds", repr(self.frame_seconds), "a number above 0")
        self.frame_seconds = float(self.frame_seconds)


@dataclass
class SearchSettings:
    beam: int = 32
    lm_weight: float = 0.6
    word_bonus: float = 0.0
    hotword_weight: float | None = None
    lm_unit: str | None = None

    def __post_init__(self) -> None:
        self.beam = checks.integer("beam", self.beam, 1, MAX_BEAM)
        self.lm_weight = checks.number("lm_weight", self.lm_weight, MAX_WEIGHT)
        bonus = self.word_bonus
        if not isinstance(bonus, numbers.Real) or not -MAX_WEIGHT < float(bonus) < MAX_WEIGHT:
            raise invalid("word_bonus", repr(bonus), f"a number within ±{MAX_WEIGHT:g}")
        self.word_bonus = float(bonus)
        if self.hotword_weight is not None:
            self.hotword_weight = checks.number("hotword_weight", self.hotword_weight, MAX_WEIGHT)
        if self.lm_unit is not None:
            checks.choice("lm_unit", self.lm_unit, ("words", "tokens"))

    def choose_unit(self, alphabet: AlphabetSettings, lm_words: Collection[str]) -> None:
        if self.lm_unit is None:
            self.lm_unit = "tokens" if _is_over_tokens(alphabet, lm_words) else "words"


@dataclass
class DecoderSettings:
    scores: ScoreSettings
    search: SearchSettings


def _is_over_tokens(alphabet: AlphabetSettings, lm_words: Collection[str]) -> bool:
    """Whether most of its words are tokens, and one of those marks where words begin or end."""
    if len(lm_words) > 2 * len(alphabet.tokens) + 3:  # With <s>, </s> and <unk>.
        return False
    words = set(map(fold, lm_words)) - {"<s>", "</s>", "<unk>"}
    pieces = zip(map(fold, alphabet.tokens), alphabet.pieces, strict=True)
    known = {token: piece for token, piece in pieces if token in words and piece}
    if b" " in alphabet.pieces:
        known |= dict.fromkeys(words.intersection(DELIMITERS), b" ")
    marks = any(fold(piece.decode(errors="replace")).strip() != t for t, piece in known.items())
    return marks and 2 * len(known) > len(words)
