"""Language models, decoders and aligners, which run the operations of `operations/text.py`."""

import weakref
from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import invalid
from seqwire._shared.operations.text import (
    ALIGNER,
    DECODER,
    LANGUAGE_MODEL,
    SEGMENTS,
    LmSizes,
    check_options,
)
from seqwire._shared.settings.text import DecoderSettings, ScoreSettings
from seqwire._shared.text.ngrams import Ngrams
from seqwire._shared.text.segments import Segment
from seqwire._shared.text_messages import encode_segment
from seqwire.v1 import text_pb2 as pb
from seqwire_server.backends import Array
from seqwire_server.backends.interface.text import Hotwords
from seqwire_server.backends.text import scores
from seqwire_server.backends.text.alignment import align
from seqwire_server.backends.text.decoder import TextDecoder
from seqwire_server.backends.text.language_model import NgramModel
from seqwire_server.backends.text.live import OPEN_FRAMES, LiveSearch
from seqwire_server.backends.text.tries import BYTES_PER_NODE
from seqwire_server.objects.scope import Scope
from seqwire_server.objects.tensors import Resource
from seqwire_server.objects.texts import STRING_BYTES

_CLASS_BYTES = 1024  # What spelling a class takes, with 256 for each byte of its piece.
_PATH_BYTES = 256  # For each frame of a hypothesis, up to its words in a message.
_BEAM_BYTES = 16  # For each frame and place in the beam.
_LIVE_BYTES = 16 * OPEN_FRAMES  # For each place in a live stream's beam.


class LanguageModel(Resource):
    noun = LANGUAGE_MODEL

    def __init__(self, scope: Scope, ngrams: Ngrams) -> None:
        size_bytes = sum(array.nbytes for array in ngrams[2:]) + _text_bytes(ngrams.words, 4)
        self._charge = scope.memory.hold(size_bytes)
        self.settings = LmSizes(len(ngrams.scores), len(ngrams.backoffs))
        self.model = NgramModel(scope.backend, ngrams)

    def score(self, scope: Scope, sentences: Sequence[str], bos: bool, eos: bool) -> Array:
        totals = [self.model.score(sentence, bos, eos) for sentence in sentences]
        return scope.backend.from_host(np.array(totals, np.float64)).copy()


class Segments(Resource):
    """Encoded, for `ReadSegments`."""

    noun = SEGMENTS

    def __init__(self, scope: Scope, segments: Iterable[Segment]) -> None:
        message = pb.Segments()
        for segment in segments:
            encode_segment(segment, message.segments.add())
        self.data = message.SerializeToString()
        self._charge = scope.memory.hold(len(self.data))


class HeldHotwords(NamedTuple):
    phrases: list[str]
    automaton: Hotwords
    charge: object


class Decoder(Resource):
    noun = DECODER
    shared: ClassVar = weakref.WeakValueDictionary[bytes, "Decoder"]()  # By key, for live streams.

    def __init__(
        self,
        scope: Scope,
        settings: DecoderSettings,
        lm: LanguageModel | None,
        lexicon: Sequence[str] | None,
    ) -> None:
        self.settings, self.memory, self._lm = settings, scope.memory, lm
        words, pieces = lm.model.ngrams.words if lm else [], settings.scores.alphabet.pieces
        spelling_bytes = _CLASS_BYTES * len(pieces) + 256 * sum(map(len, pieces))
        building = sum(_text_bytes(each, BYTES_PER_NODE) for each in (words, lexicon or []))
        scope.memory.require_on_host(spelling_bytes + building)
        self.decoder = TextDecoder(scope.backend, settings, lm.model if lm else None, lexicon)
        self._charge = scope.memory.hold(self.decoder.nbytes + STRING_BYTES * len(pieces))
        self._hotwords: HeldHotwords | None = None

    @classmethod
    def find(cls, key: bytes, classes: int, blank: int) -> "Decoder":
        """The one that has that key, for a served model with those classes."""
        if (decoder := cls.shared.get(key)) is None:
            raise invalid("decoder", "unknown to this server", "one that is open", "NOT_FOUND")
        alphabet = decoder.settings.scores.alphabet
        if (len(alphabet.tokens), alphabet.blank) != (classes, blank):
            got = f"of {len(alphabet.tokens)} classes with the blank at {alphabet.blank}"
            raise invalid("alphabet", got, f"the model's {classes}, and {blank}")
        return decoder

    def hotwords(self, phrases: list[str]) -> HeldHotwords:
        """The last are kept, since the next call or stream often has the same."""
        if self._hotwords is None or self._hotwords.phrases != phrases:
            self._hotwords = None
            self.memory.require_on_host(_text_bytes(phrases, BYTES_PER_NODE))
            automaton = self.decoder.hotwords(phrases)
            size_bytes = sum(array.nbytes for array in automaton) + _text_bytes(phrases, 4)
            self._hotwords = HeldHotwords(phrases, automaton, self.memory.hold(size_bytes))
        return self._hotwords

    def forget_hotwords(self) -> None:
        self._hotwords = None

    def live(self, hotwords: list[str], nbest: int) -> tuple[LiveSearch, object]:
        """A search for a stream, and what must be kept for as long as that."""
        check_options(self.settings.search.beam, hotwords, nbest)
        held = self.hotwords(hotwords)
        charge = self.memory.hold(_LIVE_BYTES * self.decoder.width(nbest))
        return LiveSearch(self.decoder, held.automaton, nbest), (self, held, charge)

    def decode(
        self,
        scope: Scope,
        x: Array,
        lengths: NDArray[np.int64] | None,
        hotwords: list[str],
        nbest: int,
    ) -> Segments:
        automaton = self.hotwords(hotwords).automaton
        frame_bytes = _PATH_BYTES * nbest + _BEAM_BYTES * self.decoder.width(nbest)
        logs, lengths = _read(scope, self.settings.scores, x, lengths, frame_bytes)
        return Segments(scope, self.decoder.decode(logs, lengths, automaton, nbest))


class Aligner(Resource):
    noun = ALIGNER

    def __init__(self, scope: Scope, settings: ScoreSettings) -> None:
        self.settings = settings
        self._charge = scope.memory.hold(_text_bytes(settings.alphabet.tokens, 8))

    def align(self, scope: Scope, x: Array, lines: Sequence[str]) -> Segments:
        settings, require = self.settings, scope.memory.require
        logs, _ = _read(scope, settings, x, None, 0)
        return Segments(
            scope,
            align(scope.backend, settings.alphabet, logs, lines, settings.frame_seconds, require),
        )


def _read(
    scope: Scope,
    settings: ScoreSettings,
    x: Array,
    lengths: NDArray[np.int64] | None,
    frame_bytes: int,
) -> tuple[Array, NDArray[np.int64]]:
    """Checked log-probabilities end to end, if there is room for those and so much for each."""
    scope.memory.require(x.size * (12 + 2 * x.itemsize) + x.size // x.shape[-1] * frame_bytes)
    rows, lengths = scores.end_to_end(scope.backend, x, lengths)
    logs = scores.log_probabilities(scope.backend, settings.input, rows)
    scores.check_frames(scope.backend, settings.input, rows, logs, lengths)
    return logs, lengths


def _text_bytes(texts: Sequence[str], per_byte: int) -> int:
    return STRING_BYTES * len(texts) + per_byte * len("".join(texts).encode())
