"""What a label adds to the score of a text so far, beyond its own probability."""

import math
from collections.abc import Sequence

from seqwire_server.backends.interface.text import (
    BREAK,
    ENTER,
    JOIN,
    NO_WORD,
    RECENT_WORDS,
    SPACE,
    Hotwords,
    Labels,
    Search,
    Vocabulary,
)
from seqwire_server.backends.text.language_model import IMPOSSIBLE, Backoff, Context, child

_SPACE_BYTE = ord(" ")


class Prefix:
    """A text so far. Its labels' scores depend on nothing else.

    Attributes:
        text: a hash of it, with no space at its start or after another.
        ends_in_space: or is empty.
        recent: hashes of its last whole words.
        word, length, node: the word under way: a hash, its number of bytes, and its node in the
            vocabulary or -1.
        joined: whether its last symbol is JOIN.
        hot: its node among the hot words.
        context: the language model's.
        score: what the last label has added, with the change in `estimate`.
        estimate: what the word and the hot phrase under way are expected to add.
        key, ending: equal for two prefixes of the same text, and of the same recent words.
        longer: what each label that has been tried makes of it.
    """

    __slots__ = (
        *("context", "ending", "ends_in_space", "estimate", "hot", "joined", "key", "length"),
        *("longer", "node", "recent", "score", "text", "word"),
    )

    def __init__(self, before: "Prefix | None") -> None:
        self.score, self.estimate = 0.0, 0.0
        self.key = self.ending = 0
        self.longer: dict[int, Prefix] = {}
        self.text: int = before.text if before else 0
        self.ends_in_space: bool = before.ends_in_space if before else True
        self.recent: tuple[int, ...] = before.recent if before else ()
        self.word: int = before.word if before else 0
        self.length: int = before.length if before else 0
        self.node: int = before.node if before else 0
        self.joined: bool = before.joined if before else False
        self.hot: int = before.hot if before else 0
        self.context: Context = before.context if before else ()


class Scorer:
    def __init__(self, search: Search) -> None:
        # A memoryview gives Python's own numbers, several times faster than an array gives NumPy's.
        self.labels = Labels(*(array.data for array in search.labels))
        self._vocabulary = Vocabulary(*(array.data for array in search.vocabulary))
        self._hotwords = Hotwords(*(array.data for array in search.hotwords))
        self._scoring = scoring = search.scoring
        if scoring.order:
            self._model = Backoff(scoring.order, search.ngrams, scoring.unknown_score)

    def empty(self) -> Prefix:
        prefix = Prefix(None)
        if self._scoring.order:
            prefix.context = self._model.first_context(self._scoring.start)
        self._match(prefix, _SPACE_BYTE)
        return self._settle(prefix, 0.0)

    def extend(self, before: Prefix, label: int) -> Prefix:
        """Its score is -inf if the label may not come next."""
        prefix, labels = Prefix(before), self.labels
        symbols = labels.symbols[labels.offsets[label] : labels.offsets[label + 1]]
        is_idle = before.ends_in_space and len(symbols) == 1 and symbols[0] == SPACE
        if labels.tokens[label] != NO_WORD and not is_idle:
            self._predict(prefix, labels.tokens[label])
        self._spell(prefix, symbols)
        before.longer[label] = self._settle(prefix, before.estimate)
        return prefix

    def finish(self, before: Prefix) -> Prefix:
        """As `extend`, for the end of the text."""
        self._spell(prefix := Prefix(before), [SPACE])
        if self._scoring.end != NO_WORD:
            self._predict(prefix, self._scoring.end)
        prefix.score -= before.estimate
        return prefix

    def _spell(self, prefix: Prefix, symbols: Sequence[int]) -> None:
        vocabulary = self._vocabulary
        for symbol in symbols:
            if symbol > 0:
                prefix.text, prefix.ends_in_space = hash((prefix.text, symbol)), False
                prefix.word = hash((prefix.word, symbol))
                if byte := symbol & 255:
                    prefix.length, prefix.joined = prefix.length + 1, False
                    if prefix.node >= 0:
                        prefix.node = child(*vocabulary[:2], prefix.node, byte)
                    self._match(prefix, byte)
            elif symbol == JOIN:
                prefix.joined = True
                self._match(prefix, _SPACE_BYTE)
            elif symbol == BREAK or (symbol == ENTER and not prefix.joined):
                self._end_word(prefix)
            elif symbol == SPACE:
                if prefix.joined:
                    prefix.score = -math.inf
                if not prefix.ends_in_space:
                    prefix.text, prefix.ends_in_space = hash((prefix.text, SPACE)), True
                self._end_word(prefix)

    def _end_word(self, prefix: Prefix) -> None:
        if not prefix.length:
            return
        scoring = self._scoring
        if not prefix.joined:
            self._match(prefix, _SPACE_BYTE)
        is_hot = self._hotwords.depths[prefix.hot] > 1
        word = self._vocabulary.words[prefix.node] if prefix.node >= 0 else NO_WORD
        if word == NO_WORD and not is_hot:
            prefix.score += -math.inf if scoring.closed else self._spelling_score(prefix)
        if scoring.over_words:
            word = scoring.unknown if word == NO_WORD else word
            self._predict(prefix, word, scoring.hot_score if is_hot else IMPOSSIBLE)
        prefix.score += scoring.word_bonus
        prefix.recent = (prefix.word, *prefix.recent[: RECENT_WORDS - 1])
        prefix.word = prefix.length = prefix.node = 0
        prefix.joined = False

    def _predict(self, prefix: Prefix, word: int, least: float = IMPOSSIBLE) -> None:
        score, prefix.context = self._model.step(prefix.context, word)
        prefix.score += self._scoring.lm_weight * max(score, least)

    def _spelling_score(self, prefix: Prefix) -> float:
        scoring = self._scoring
        return scoring.over_words * scoring.lm_weight * scoring.byte_score * prefix.length

    def _match(self, prefix: Prefix, byte: int) -> None:
        children, last_bytes, shorter, _, bonuses, _ = self._hotwords
        node = prefix.hot
        while (found := child(children, last_bytes, node, byte)) < 0 < node:
            node = shorter[node]
        prefix.hot = max(found, 0)
        prefix.score += bonuses[prefix.hot]

    def _settle(self, prefix: Prefix, earlier_estimate: float) -> Prefix:
        scoring = self._scoring
        is_hot = prefix.length > 0 and self._hotwords.depths[prefix.hot] > 1
        estimate = self._hotwords.estimates[prefix.hot]
        if prefix.node >= 0 or is_hot:
            best = self._vocabulary.best[prefix.node] if prefix.node >= 0 else IMPOSSIBLE
            best = max(best, scoring.hot_score) if is_hot else best
            estimate += scoring.over_words * scoring.lm_weight * best
        elif scoring.closed or prefix.joined:
            prefix.score = -math.inf
        else:
            estimate += scoring.over_words * scoring.lm_weight * scoring.unknown_score
            estimate += self._spelling_score(prefix)
        prefix.estimate = estimate
        prefix.score += estimate - earlier_estimate
        prefix.key = hash((prefix.text, prefix.word, prefix.context))
        prefix.ending = hash((prefix.recent, prefix.word, prefix.context, prefix.hot))
        return prefix
