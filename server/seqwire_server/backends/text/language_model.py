"""An n-gram model on the host and on the device."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from seqwire._shared.slices import pause
from seqwire._shared.text.ngrams import Ngrams
from seqwire_server.backends.interface import Backend
from seqwire_server.backends.interface.text import NO_WORD, UNKNOWN
from seqwire_server.backends.text.arrays import blocks

IMPOSSIBLE = -99.0  # What ARPA files write for the log10 of 0.
_MISSING_UNKNOWN = -100.0  # KenLM's score for an unknown word, where the model has no <unk>.

# For each k below the model's order, the n-gram of the last k words, or -1 if the model lacks it.
Context = tuple[int, ...]


def child(children: Sequence[int], keys: Sequence[int], node: int, key: int) -> int:
    """In a trie of n-grams or of bytes, the node that follows `node` with that key, or -1."""
    end = children[node + 1]
    at = bisect_left(keys, key, children[node], end)
    return at if at < end and keys[at] == key else -1


class Backoff:
    """Scores words one at a time, from the four arrays of `Ngrams` on the host."""

    def __init__(self, order: int, arrays: Sequence[Any], unknown_score: float) -> None:
        self._order, self._unknown_score = order, unknown_score
        self._last_words, self._scores, self._backoffs, self._children = (a.data for a in arrays)

    def first_context(self, word: int) -> Context:
        return (max(word, -1), *[-1] * self._order)[: self._order - 1]

    def step(self, context: Context, word: int) -> tuple[float, Context]:
        """The log10 of the word's probability, and the context after it."""
        score = self._unknown_score if word == UNKNOWN else self._scores[word]
        after = [word]
        for node in context:
            found = child(self._children, self._last_words, node, word) if node >= 0 else -1
            after.append(found)
            if found >= 0:
                score = self._scores[found]
            elif node >= 0:
                score += self._backoffs[node]
        return score, tuple(after[:-1])


class NgramModel:
    """
    Attributes:
        start, end, unknown: the numbers of <s>, </s> and <unk>.
    """

    def __init__(self, backend: Backend, ngrams: Ngrams) -> None:
        self.ngrams = ngrams
        self.on_device = tuple(map(backend.from_host, ngrams[2:]))
        numbered = blocks(enumerate(ngrams.words))
        self.numbers = numbers = {word: number for block in numbered for number, word in block}
        self.start, self.end = numbers.get("<s>", NO_WORD), numbers.get("</s>", NO_WORD)
        self.unknown = numbers.get("<unk>", numbers.get("<UNK>", UNKNOWN))

    def score(self, sentence: str, bos: bool, eos: bool) -> float:
        model = Backoff(self.ngrams.order, self.ngrams[2:], _MISSING_UNKNOWN)
        words = [self.numbers.get(w.decode(), self.unknown) for w in sentence.encode().split()]
        total, context = 0.0, model.first_context(self.start if bos else NO_WORD)
        for word in words + [self.end] * (eos and self.end != NO_WORD):
            score, context = model.step(context, word)
            total += score
            pause()
        return total
