"""Beam search for words."""

from __future__ import annotations

import os
import secrets
from collections import deque
from collections.abc import Iterable, Iterator, ValuesView
from pathlib import Path
from typing import Any

from seqwire._layers.part import Resource
from seqwire._link import Link
from seqwire._link.waiting import Steps, waits
from seqwire._mode import Mode
from seqwire._session.session import Session, link_of
from seqwire._shared import checks
from seqwire._shared.alphabets.alphabet import Alphabet
from seqwire._shared.alphabets.listing import read_text
from seqwire._shared.checks import invalid, reported_as
from seqwire._shared.operations.text import check_lengths
from seqwire._shared.settings.text import DecoderSettings, SearchSettings
from seqwire._shared.text.lookup import Lookup
from seqwire._shared.text_messages import encode_scores
from seqwire._shared.wire import encode_settings
from seqwire._tensor.tensor import TensorLike
from seqwire._tensor.texts import SentTexts, as_hotwords, warn_of_unspellable
from seqwire.text._language_model import LanguageModel
from seqwire.text._scores import as_batch, read_segments, score_settings
from seqwire.v1 import text_pb2 as pb
from seqwire.v1.compute_pb2 import Command
from seqwire.v1.recognize_pb2 import StreamSearch


class Decoder(Resource[Mode]):
    """Searches for the text with the highest score, which is

        ln P(text | scores) + lm_weight * ln P_lm(text) + word_bonus * words + hot words' bonuses.

    Args:
        lexicon: the only words to write, beside hot words: a list, such as `lm.words`, or a file
            with one at the start of each line.
        frame_seconds: the time from one frame of scores to the next.
        input: what the scores are: "logits", "log_probs" or "probs".
        beam: the hypotheses to keep at each frame, up to 256.
        hotword_weight: the bonus for a hot word or phrase. One of under 8 bytes gets its share.
            By default it is 5 for up to 100 of them, and less for more.
        lm_unit: whether the language model is over "words" or "tokens". By default its vocabulary
            decides, and the attribute of this name tells which.
    """

    _settings: DecoderSettings

    @reported_as("create_decoder")
    def __init__(
        self,
        gpu: Session[Mode],
        alphabet: Alphabet,
        lm: LanguageModel[Mode] | None = None,
        lexicon: Iterable[str] | str | os.PathLike[str] | None = None,
        frame_seconds: float = 0.02,
        input: str = "logits",
        *,
        beam: int = SearchSettings.beam,
        lm_weight: float = SearchSettings.lm_weight,
        word_bonus: float = SearchSettings.word_bonus,
        hotword_weight: float | None = None,
        lm_unit: str | None = None,
    ) -> None:
        super().__init__(link := link_of(gpu))
        link.require_revision(3, "seqwire.text")
        if lm is not None and not (isinstance(lm, LanguageModel) and lm._link is link):
            raise invalid("lm", repr(lm), "a text.LanguageModel of this session")
        scores = score_settings(alphabet, input, frame_seconds)
        search = SearchSettings(beam, lm_weight, word_bonus, hotword_weight, lm_unit)
        if lm is not None:
            search.choose_unit(scores.alphabet, lm.words)
        self._settings, self._key = DecoderSettings(scores, search), secrets.token_bytes(32)
        self._lookup, self._hotwords = Lookup(scores.alphabet), list[str]()
        words = None if lexicon is None else SentTexts(link, "lexicon", _words(lexicon))
        check_lengths("lexicon", words or [])
        create = pb.CreateDecoder(
            result=self._id,
            scores=encode_scores(scores),
            search=encode_settings(search, pb.SearchSettings),
            lm=lm._id if lm else 0,
            lexicon=None if words is None else words.message,
            key=self._key,
        )
        link.send(Command(create_decoder=create))

    @property
    def lm_unit(self) -> str | None:
        return self._settings.search.lm_unit

    @waits("text_decode")
    def decode(
        self,
        scores: TensorLike | Iterable[TensorLike],
        lengths: TensorLike | None = None,
        *,
        hotwords: Iterable[str] | None = None,
        nbest: int = 1,
        batch_first: bool = True,
    ) -> Steps[Any]:
        """Return a `Segment` for [frames, classes], and a list of them for a batch. Waits.

        Args:
            scores: also a list of such arrays, or [batch, frames, classes] with `lengths`.
            hotwords: words and phrases to favour, which the language model need not know.
            nbest: how many texts to return, at most `beam`. The rest are `alternatives`.
            batch_first: False if a batch is [frames, batch, classes].
        """
        phrases = self._checked(hotwords, nbest)
        if isinstance(scores, Iterator | ValuesView | deque):
            scores = list(scores)
        if isinstance(scores, list | tuple) and not scores:
            return []
        checks.flag("batch_first", batch_first)
        batch = as_batch(self._link, self._settings.scores, scores, lengths, batch_first)
        [held] = self._call("text_decode", batch.x, batch.lengths, phrases or None, nbest)
        segments = yield from read_segments(self._link, held)
        return segments[0] if batch.is_single else segments

    def _for_stream(self, link: Link, hotwords: Any, nbest: int) -> StreamSearch:
        if self._check_open().link is not link:
            raise invalid("decoder", "of another session", "one of this session", "NOT_FOUND")
        phrases = self._checked(hotwords, nbest)
        return StreamSearch(decoder_key=self._key, hotwords=phrases, nbest=nbest)

    def _checked(self, hotwords: Iterable[str] | None, nbest: int) -> list[str]:
        phrases = as_hotwords(hotwords, self._settings.search.beam, nbest)
        if phrases != self._hotwords:
            self._hotwords = phrases
            warn_of_unspellable(self._lookup, phrases, stacklevel=6)  # The caller of `decode`.
        return phrases


def _words(lexicon: Iterable[str] | str | os.PathLike[str]) -> Iterable[str]:
    if not isinstance(lexicon, str | os.PathLike):
        return lexicon
    lines = read_text(Path(lexicon)).splitlines()
    return [word for line in lines for word in line.split()[:1]]
