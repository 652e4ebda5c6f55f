"""A back-off n-gram model, as a trie in flat arrays."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_ORDER = 6


class Ngrams(NamedTuple):
    """N-grams are numbered from 0: the unigrams in the order of `words`, then the bigrams, and so
    on. Those of one order are sorted by the number of their context, which is the n-gram without
    its last word, and then by that word. Every context is an n-gram of the model.

    Attributes:
        last_words: for each n-gram, its last word's place in `words`.
        scores: for each n-gram, the log10 of that word's probability after its context.
        backoffs: for each n-gram below the highest order, the log10 of its back-off weight.
        children: one longer than `backoffs`. The n-grams from children[i] to before
            children[i + 1] are those whose context is n-gram i. The first is len(words).
    """

    words: list[str]
    order: int
    last_words: NDArray[np.int32]
    scores: NDArray[np.float32]
    backoffs: NDArray[np.float32]
    children: NDArray[np.int32]
