"""A decoder's tables, and the texts that a search with them finds."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import invalid
from seqwire._shared.operations.text import MAX_WORD_CHARACTERS
from seqwire._shared.settings.text import DELIMITERS, MAX_BEAM, DecoderSettings
from seqwire._shared.text.letters import UNSPACED, fold
from seqwire._shared.text.lookup import Lookup, single_spaced
from seqwire._shared.text.segments import Segment, decoded
from seqwire_server.backends.interface import Array, Backend
from seqwire_server.backends.interface.text import (
    NO_WORD,
    UNKNOWN,
    Found,
    Hotwords,
    Scoring,
    Search,
)
from seqwire_server.backends.text import tries
from seqwire_server.backends.text.arrays import blocks
from seqwire_server.backends.text.labels import Speller
from seqwire_server.backends.text.language_model import IMPOSSIBLE, NgramModel

# In place of less, or of NaN, so that some hypothesis is always possible.
LEAST_LOG_PROBABILITY = -1000.0

# As log10 probabilities of the language model:
UNKNOWN_SCORE = -7.0  # An unknown word, where the model has no <unk>,
BYTE_SCORE = -0.5  # and what each of its bytes adds.
HOT_SCORE = -6.0  # A hot word, at least.

# The margin behind the best hypothesis, in nats for each doubling of the beam, and what each unit
# of the language model's weight adds to that.
MARGIN, LM_MARGIN = 1.4, 0.9
LEXICON_MARGIN = 4.2  # At least. The best hypothesis may be within a word that it cannot finish.

_T = TypeVar("_T", bound=tuple[Any, ...])


class TextDecoder:
    def __init__(
        self,
        backend: Backend,
        settings: DecoderSettings,
        model: NgramModel | None,
        lexicon: Sequence[str] | None,
    ) -> None:
        self._backend, self.settings = backend, settings
        alphabet, search = settings.scores.alphabet, settings.search
        self._lookup = Lookup(alphabet)
        over_words = model is not None and search.lm_unit == "words"
        words = self._known_words(model) if model and over_words else {}
        unknown_score, unknown = UNKNOWN_SCORE, UNKNOWN
        if model and model.unknown != UNKNOWN and model.ngrams.scores[model.unknown] > IMPOSSIBLE:
            unknown_score, unknown = float(model.ngrams.scores[model.unknown]), model.unknown
        if lexicon is not None:
            absent = (unknown, unknown_score if over_words else 0)
            spoken = (self._lookup.spoken(" ".join(block).split()) for block in blocks(lexicon))
            keys = (key for block in spoken for key in " ".join(block).encode().split())
            if not (words := {key: words.get(key, absent) for key in keys}):
                raise invalid("lexicon", "without a word that the alphabet can spell", "some")

        tokens = self._tokens(model, unknown) if model and not over_words else {}
        self.speller = Speller(alphabet, self._lookup, bool(words), tokens)
        self._labels = self._on_device(self.speller.labels)
        self._vocabulary = self._on_device(tries.vocabulary(words))
        self._ngrams = model.on_device if model else ()
        weight = search.lm_weight if model else 0.0
        margin = max(MARGIN + LM_MARGIN * weight, LEXICON_MARGIN * (lexicon is not None))
        self._scoring = Scoring(
            blank=alphabet.blank,
            beam=search.beam,
            order=model.ngrams.order if model else 0,
            over_words=over_words,
            closed=lexicon is not None,
            start=model.start if model else NO_WORD,
            end=model.end if model else NO_WORD,
            unknown=unknown,
            lm_weight=weight * math.log(10),
            unknown_score=unknown_score,
            byte_score=BYTE_SCORE,
            hot_score=HOT_SCORE,
            word_bonus=search.word_bonus,
            margin=math.log2(search.beam + 1) * margin,
        )

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self._labels, *self._vocabulary))

    def width(self, nbest: int) -> int:
        """The hypotheses to keep, so that alternatives do not take the places of the best."""
        return min(self._scoring.beam * nbest, MAX_BEAM)

    def hotwords(self, phrases: Sequence[str]) -> Hotwords:
        lines = "\n".join(self._lookup.spoken(phrases))
        if not lines.isascii():
            lines = single_spaced(UNSPACED.sub(r" \g<0> ", lines))  # See JOIN.
        return self._on_device(tries.hotwords(lines, self.settings.search.hotword_weight))

    def search(
        self,
        x: Array,
        lengths: NDArray[np.int64],
        hotwords: Hotwords,
        nbest: int,
        beams: list[Any] | None = None,
    ) -> tuple[Found, NDArray[np.int32], NDArray[np.float32]]:
        """With what is found, return its paths and their frames' log-probabilities, on the host.
        `x` is log-probabilities, and is changed."""
        backend, xp = self._backend, self._backend.xp
        xp.fmax(x, LEAST_LOG_PROBABILITY, out=x)
        scoring = self._scoring._replace(beam=self.width(nbest))
        tables = self._labels, self._vocabulary, self._ngrams, hotwords
        found = backend.text_search(Search(scoring, *tables, nbest, beams), x, lengths)
        scores = x[xp.arange(len(x)), self._labels.classes[found.paths]]
        return found, backend.to_host(found.paths), backend.to_host(scores)

    def decode(
        self, x: Array, lengths: NDArray[np.int64], hotwords: Hotwords, nbest: int
    ) -> list[Segment]:
        found, paths, scores = self.search(x, lengths, hotwords, nbest)
        ranked: list[list[Segment]] = [[] for _ in lengths]
        frame_seconds, unfinished = self.settings.scores.frame_seconds, found.unfinished.tolist()
        for k, totals in enumerate(found.scores.T.tolist()):
            spelled = self.speller.read(paths[k], scores[k], lengths, frame_seconds)
            for n, (total, is_cut) in enumerate(zip(totals, unfinished, strict=True)):
                if total > -math.inf:
                    first, end = spelled.bounds[n : n + 2]
                    end -= is_cut and end > first
                    text, score = spelled.text(first, end), None if is_cut else total
                    ranked[n].append(decoded(text, spelled.words[first:end], score))
        for best, *others in ranked:
            best.alternatives = others
        return [segments[0] for segments in ranked]

    def _known_words(self, model: NgramModel) -> dict[bytes, tuple[int, float]]:
        """Of words that are looked up alike, the likeliest without punctuation stands for all."""
        words = model.ngrams.words
        spellings, is_plain, scores = list[str](), list[bool](), model.ngrams.scores[: len(words)]
        for block in blocks(words):
            spellings += (own := self._lookup.spellings(block))
            is_plain += [len(a) >= len(b) for a, b in zip(own, block, strict=True)]
        markers, unigrams = (model.start, model.end, model.unknown), scores.tolist()
        return {
            spellings[n].encode(): (n, max(unigrams[n], IMPOSSIBLE))
            for block in blocks(np.lexsort((scores, np.array(is_plain))).tolist())
            for n in block
            if 0 < len(spellings[n]) <= MAX_WORD_CHARACTERS and n not in markers
        }

    def _tokens(self, model: NgramModel, unknown: int) -> dict[int, int]:
        """Each class's word, by its name. A model over characters may leave out the space."""
        alphabet = self.settings.scores.alphabet
        folded = {fold(word): number for word, number in model.numbers.items()}
        space = next((folded[name] for name in DELIMITERS if name in folded), NO_WORD)
        return {
            c: model.numbers.get(name, folded.get(fold(name), space if piece == b" " else unknown))
            for c, (name, piece) in enumerate(zip(alphabet.tokens, alphabet.pieces, strict=True))
            if piece
        }

    def _on_device(self, arrays: _T) -> _T:
        return type(arrays)(*map(self._backend.from_host, arrays))
